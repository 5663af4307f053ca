"""Training from scratch: the base model, and A with its future loss from the first step."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.experiments.whole_model import WholeModel
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.loop import History, Plan, train
from prescient_fast.study.training.store import Saved


class Trained(NamedTuple):
    model: LanguageModel
    history: History


@torch.no_grad()
def initial_model(lab: Lab) -> LanguageModel:
    """The same weights every time for one seed. It starts as the unigram model."""
    settings = lab.settings.model
    lab.reseed("initial model")
    config = ModelConfig(settings.embedding_size, settings.hidden_sizes, settings.tied)
    model = LanguageModel(config, lab.corpus.vocabulary)
    for layer in model.layers:
        layer.get_parameter("weight_ih_l0").mul_(settings.input_gain)
        layer.get_parameter("bias_hh_l0").zero_()
    model.output_bias.copy_(unigram_logits(lab.corpus.counts))
    return frozen(model.to(lab.device))


def train_from_scratch(name: str, model: LanguageModel, lab: Lab, future_weight: float = 0.0) -> Trained:
    recipe, corpus = lab.settings.recipe, lab.corpus
    plan = Plan(
        name,
        lab.batches(corpus.train),
        lab.steps_for(recipe.epochs, corpus.train),
        recipe,
        corpus.valid,
    )

    def compute() -> Saved:
        (history,) = train(WholeModel(model, lab.settings, future_weight), plan, lab)
        return Saved(history, model.state_dict())

    history, weights = lab.store.once(name, compute)
    model.load_state_dict(weights)
    lab.console.print(
        f"Trained {name}: validation perplexity about {perplexity(min(history['held_out'])):.1f}."
    )
    return Trained(frozen(model), history)


def unigram_logits(counts: np.ndarray) -> Tensor:
    """Add-one smoothed, and centred so that L2 finds little to shrink."""
    logits = torch.from_numpy(np.log1p(counts)).float()
    return logits - logits.mean()


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700.0))  # beyond which a float overflows


def frozen(model: LanguageModel) -> LanguageModel:
    return model.requires_grad_(False).eval()
