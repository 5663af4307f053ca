"""Adding up losses and cosines by article, which is the unit that the intervals resample."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.study.results import SPLITS, ArticleSums, Measured, Split

MOST_ARTICLES = 256  # neighbours are joined beyond this, which keeps results.json small


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700.0))  # beyond which a float overflows


class Tally:
    """Sums and counts by article, for several series at once."""

    def __init__(self, series: int, articles: dict[str, np.ndarray]) -> None:
        starts = {split: torch.tensor(articles[split][:-1]) for split in SPLITS}
        self.starts = {s: at[:: math.ceil(len(at) / MOST_ARTICLES)].contiguous() for s, at in starts.items()}
        self.totals = {s: torch.zeros(2, series, len(self.starts[s]), dtype=torch.float64) for s in SPLITS}

    def add(self, split: Split, positions: Tensor, values: Tensor, counted: Tensor) -> None:
        """`values` and the mask `counted` are (series, positions)."""
        article = torch.searchsorted(self.starts[split], positions, right=True) - 1
        both = torch.stack([values.where(counted, 0), counted]).double()
        # A product, since a GPU's index_add_ sums in an order that differs from run to run.
        belongs = F.one_hot(article.to(both.device), len(self.starts[split])).double()
        self.totals[split] += (both @ belongs).cpu()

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
