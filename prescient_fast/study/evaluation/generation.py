"""Continuing validation prompts, to see whether A and B ease the failures of generated text."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch

from prescient_fast.analysis.sampling import Sampling, sample
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.degeneration import measure
from prescient_fast.study.results import GenerationRow
from prescient_fast.study.training.lab import Lab

Decoding = Literal["greedy", "sampled", "text"]
DECODINGS: dict[Decoding, Sampling] = {"greedy": Sampling(temperature=0), "sampled": Sampling()}
SAMPLES_KEPT = 3


def measure_generation(models: Mapping[str, LanguageModel], lab: Lab) -> list[GenerationRow]:
    """Every model gets the same prompts and the same random numbers."""
    vocabulary, length = lab.corpus.vocabulary, lab.settings.evaluation.generated_length
    prompts, truths = _prompts(lab)

    def row(model: str, decoding: Decoding, continuations: list[list[int]]) -> GenerationRow:
        pairs = zip(prompts[:SAMPLES_KEPT].tolist(), continuations, strict=False)
        samples = [[" ".join(vocabulary.decode(ids)) for ids in pair] for pair in pairs]
        measures = measure(continuations, vocabulary.eos)
        return GenerationRow(
            model=model, decoding=decoding, prompts=len(prompts), measures=measures, samples=samples
        )

    rows = [row("text", "text", truths.tolist())]
    inputs = torch.from_numpy(np.insert(prompts, 0, vocabulary.eos, axis=1)).long()
    with (
        lab.progress("generating", len(models) * len(DECODINGS)) as advance,
        lab.team.half_precision(),
    ):
        for name, model in models.items():
            for decoding, sampling in DECODINGS.items():
                words = sample(model, inputs, length, sampling, lab.seed_for("generation"))
                rows.append(row(name, decoding, words.tolist()))
                advance(1)
    return rows


def _prompts(lab: Lab) -> tuple[np.ndarray, np.ndarray]:
    """The openings of lines that go on after them, spread over the split, and what truly follows."""
    text, settings = lab.corpus.valid, lab.settings.evaluation
    ends = np.union1d(np.flatnonzero(text == lab.corpus.vocabulary.eos), [len(text) - 1])
    starts = np.concatenate([[0], ends[:-1] + 1])
    longest = int((ends - starts).max())
    size = max(0, min(settings.prompt_length, longest - 1))  # shorter, in a text of short lines
    starts = starts[ends - starts >= min(size + 1, longest)]
    starts = starts[np.linspace(0, len(starts) - 1, min(settings.prompts, len(starts)), dtype=int)]
    passages = text.take(starts[:, None] + np.arange(size + settings.generated_length), mode="wrap")
    return passages[:, :size], passages[:, size:]
