"""The weights that training starts from."""

import numpy as np
import torch
from torch import Tensor

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.settings import Settings
from prescient_fast.training.seeds import reseed


@torch.no_grad()
def initial_model(settings: Settings, corpus: Corpus, device: torch.device) -> LanguageModel:
    """The same weights every time for one seed, frozen. It starts as the unigram model."""
    shape = settings.model
    reseed(settings.seed, "initial model")
    model = LanguageModel(
        ModelConfig(shape.embedding_size, shape.hidden_sizes, shape.tied), corpus.vocabulary
    )
    for layer in model.layers:
        layer.get_parameter("weight_ih_l0").mul_(shape.input_gain)
        layer.get_parameter("bias_hh_l0").zero_()
    model.output_bias.copy_(unigram_logits(corpus.counts))
    return model.to(device).requires_grad_(False).eval()


def unigram_logits(counts: np.ndarray) -> Tensor:
    """Add-one smoothed, and centred so that L2 finds little to shrink."""
    logits = torch.from_numpy(np.log1p(counts)).float()
    return logits - logits.mean()
