"""Continuing validation prompts, to see whether A and B ease the failures of generated text."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch

from prescient_fast.analysis.sampling import Sampling, sample
from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.degeneration import measure
from prescient_fast.study.results import GenerationRow
from prescient_fast.study.settings import EvaluationSettings, Settings
from prescient_fast.training.precision import half_precision
from prescient_fast.training.progress import progress
from prescient_fast.training.seeds import seed_for

Decoding = Literal["greedy", "sampled", "text"]
DECODINGS: dict[Decoding, Sampling] = {"greedy": Sampling(temperature=0), "sampled": Sampling()}
SAMPLES_KEPT = 3


def measure_generation(
    models: Mapping[str, LanguageModel], corpus: Corpus, settings: Settings
) -> list[GenerationRow]:
    """Every model gets the same prompts and the same random numbers."""
    vocabulary, length = corpus.vocabulary, settings.evaluation.generated_length
    prompts, truths = _prompts(corpus, settings.evaluation)

    def row(model: str, decoding: Decoding, continuations: list[list[int]]) -> GenerationRow:
        pairs = zip(prompts[:SAMPLES_KEPT].tolist(), continuations, strict=False)
        samples = [[" ".join(vocabulary.decode(ids)) for ids in pair] for pair in pairs]
        measures = measure(continuations, vocabulary.eos)
        return GenerationRow(
            model=model, decoding=decoding, prompts=len(prompts), measures=measures, samples=samples
        )

    rows = [row("text", "text", truths.tolist())]
    inputs = torch.from_numpy(np.insert(prompts, 0, vocabulary.eos, axis=1)).long()
    with progress("generating", len(models) * len(DECODINGS)) as advance:
        for name, model in models.items():
            for decoding, sampling in DECODINGS.items():
                with half_precision(model.embedding.device):
                    words = sample(model, inputs, length, sampling, seed_for(settings.seed, "generation"))
                rows.append(row(name, decoding, words.tolist()))
                advance(1)
    return rows


def _prompts(corpus: Corpus, settings: EvaluationSettings) -> tuple[np.ndarray, np.ndarray]:
    """The openings of lines that go on after them, spread over the split, and what truly follows."""
    text = corpus.valid
    ends = np.union1d(np.flatnonzero(text == corpus.vocabulary.eos), [len(text) - 1])
    starts = np.concatenate([[0], ends[:-1] + 1])
    longest = int((ends - starts).max())
    size = max(0, min(settings.prompt_length, longest - 1))  # shorter, in a text of short lines
    starts = starts[ends - starts >= min(size + 1, longest)]
    starts = starts[np.linspace(0, len(starts) - 1, min(settings.prompts, len(starts)), dtype=int)]
    passages = text.take(starts[:, None] + np.arange(size + settings.generated_length), mode="wrap")
    return passages[:, :size], passages[:, size:]
