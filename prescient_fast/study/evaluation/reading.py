"""Reading a split as one unbroken stream in fp32, and adding up what is found by article."""

import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.model.stream import Columns, starting_states
from prescient_fast.nn.cross_entropy import linear_cross_entropy
from prescient_fast.nn.losses import FutureWords
from prescient_fast.ops.precision import strict_fp32
from prescient_fast.study.experiments.base import perplexity
from prescient_fast.study.experiments.sources import Rows, Sources
from prescient_fast.study.results import SPLITS, ArticleSums, Measured, Split

MOST_COLUMNS, SHORTEST_COLUMN = 64, 1024
ROWS = 2**14  # in hand at a time
LOGITS = 2**27  # likewise
MOST_ARTICLES = 256  # neighbours are joined beyond this, which keeps results.json small


def read_stream(sources: Sources, text: np.ndarray, horizon: int = 1) -> Iterator[tuple[Tensor, Rows]]:
    """Every position of `text` once, read on from `<eos>` and a zero state. Positions are on the CPU."""
    model = sources.model
    count = min(MOST_COLUMNS, max(1, len(text) // SHORTEST_COLUMN))
    columns, steps = Columns(text, model.vocabulary.eos, count, model.embedding.device), ROWS // count
    with strict_fp32():
        zeros = sources.zero_state(columns.count)
        state = starting_states(lambda tokens, state: sources.read(tokens, state)[1], zeros, columns, steps)
    for first, window in columns.windows(steps, horizon):
        with strict_fp32():
            rows, state = sources.rows(window, horizon, state)
        positions = (columns.starts[:, None] + first + torch.arange(len(window) - horizon)).flatten()
        real = int((positions < len(text)).sum())  # only the last column is padded, and it comes last
        yield positions[:real], rows.take(slice(real))


def word_losses(term: FutureWords, weight: Tensor) -> Tensor:
    """In nats for each row, and 0 where there is no target."""
    losses = linear_cross_entropy(term.input, weight, term.target, linear_bias=term.bias, reduction="none")
    return losses.float()


def first_choices(term: FutureWords, weight: Tensor) -> Tensor:
    parts = term.input.split(max(1, LOGITS // len(weight)))
    return torch.cat([F.linear(part, weight, term.bias).argmax(1) for part in parts])


class Tally:
    """Sums and counts by article, for several series at once. On the CPU, whose sums are repeatable."""

    def __init__(self, series: int, articles: dict[str, np.ndarray]) -> None:
        starts = {split: torch.tensor(articles[split][:-1]) for split in SPLITS}
        self.starts = {s: at[:: math.ceil(len(at) / MOST_ARTICLES)].contiguous() for s, at in starts.items()}
        self.totals = {s: torch.zeros(2, series, len(self.starts[s]), dtype=torch.float64) for s in SPLITS}

    def add(self, split: Split, positions: Tensor, values: Tensor, counted: Tensor) -> None:
        """`values` and the mask `counted` are (series, positions)."""
        article = torch.searchsorted(self.starts[split], positions, right=True) - 1
        both = torch.stack([values.where(counted, 0), counted]).cpu().double()
        self.totals[split].index_add_(2, article, both)

    def means(self, series: int) -> Measured:
        totals = {split: self.totals[split][:, series] for split in SPLITS}
        valid, test = (float(sums.sum() / counts.sum().clamp(min=1)) for sums, counts in totals.values())
        articles = {
            s: ArticleSums(sums=t[0].tolist(), counts=t[1].long().tolist()) for s, t in totals.items()
        }
        return Measured(valid=valid, test=test, articles=articles)

    def perplexities(self, series: int) -> Measured:
        means = self.means(series)
        return Measured(
            valid=perplexity(means["valid"]), test=perplexity(means["test"]), articles=means["articles"]
        )
