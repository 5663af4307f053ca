"""Table 3's perplexities, and how often each model changes the base's first choice."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.precision import strict_fp32
from prescient_fast.study.evaluation.reading import ROWS, Tally, first_choices, read_stream, word_losses
from prescient_fast.study.experiments.heads import Head, OwnOutput, sources_for
from prescient_fast.study.experiments.multitask import Contender
from prescient_fast.study.results import SPLITS, BySplit, LanguageModelRow, Split
from prescient_fast.study.training.lab import Lab


class Predictions(NamedTuple):
    """Of each token of a text, on the CPU."""

    losses: Tensor
    choices: Tensor


@torch.no_grad()
def predict_text(model: LanguageModel, heads: Mapping[str, Head], text: np.ndarray) -> dict[str, Predictions]:
    """What each of `heads` makes of one reading by `model`."""
    found = {
        name: Predictions(torch.empty(len(text)), torch.empty(len(text), dtype=torch.int32)) for name in heads
    }
    horizon = max(head.horizon for head in heads.values())
    for positions, rows in read_stream(sources_for(list(heads.values()), model), text, horizon):
        for name, head in heads.items():
            with strict_fp32():
                ((_, term),) = head(rows, model)
                found[name].losses[positions] = word_losses(term, model.output_weight).cpu()
                found[name].choices[positions] = first_choices(term, model.output_weight).int().cpu()
    return found


def score_models(
    base: LanguageModel, contenders: Mapping[str, Contender], lab: Lab
) -> tuple[list[LanguageModelRow], Tensor]:
    """The rows, and for each validation token how much more log-probability B gives it than B-random."""
    on_base: dict[str, Head] = {name: c.head for name, c in contenders.items() if c.head is not None}
    readings = [(base, {"base": OwnOutput(base), **on_base})]
    readings += [
        (c.model, {name: OwnOutput(c.model)})
        for name, c in contenders.items()
        if c.model is not None and c.head is None and name != "base"
    ]
    tally = Tally(len(contenders), lab.corpus.articles)
    changed: dict[Split, list[float]] = {}
    with lab.progress("scoring models", len(SPLITS) * len(readings)) as advance:
        for split in SPLITS:
            text = getattr(lab.corpus, split)
            found: dict[str, Predictions] = {}
            for model, heads in readings:
                found |= predict_text(model, heads, text)
                advance(1)
            for positions in torch.arange(len(text)).split(ROWS):
                losses = torch.stack([found[name].losses[positions] for name in contenders])
                tally.add(split, positions, losses, torch.ones_like(losses, dtype=torch.bool))
            changed[split] = [
                int((found[name].choices != found["base"].choices).sum()) / len(text) for name in contenders
            ]
            if split == "valid":
                gains = found["B-random"].losses - found["B"].losses
    rows: list[LanguageModelRow] = [
        {
            "model": name,
            **tally.perplexities(at),
            "changed": BySplit(valid=changed["valid"][at], test=changed["test"][at]),
            "trials": list(contender.trials),
        }
        for at, (name, contender) in enumerate(contenders.items())
    ]
    return rows, gains
