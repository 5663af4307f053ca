"""95% intervals that add two kinds of luck: that of training, and that of the text that was scored."""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from prescient_fast.study.results import Measured, Split

FEWEST_ARTICLES = 5
DIVERGED_ABOVE = 1e8  # a perplexity far beyond that of guessing, in any vocabulary
TRAINED_ONCE = "a model was trained only once, which hides the luck of training"
DIVERGED = "a model diverged"

# The outer list has an entry for each independent training; the rows of an entry are averaged.
Trainings = Sequence[Sequence[Measured]]


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None
    obstacle: str = ""  # why it has no interval


class Luck(NamedTuple):
    """One part of an estimate's variance."""

    variance: float
    freedom: float  # degrees of freedom


def score(row: Measured, split: Split) -> float:
    """The row's perplexity or cosine, or NaN if its model diverged."""
    return row[split] if abs(row[split]) < DIVERGED_ABOVE else np.nan


def mean(values: Sequence[float], text: Luck | None = None) -> Estimate:
    """The mean of one value for each training. Without the luck of the `text`, the interval is Student's."""
    centre, count = float(np.mean(values)), len(values)
    if not isfinite(centre):
        return Estimate(np.nan, obstacle=DIVERGED)
    if count < 2:
        return Estimate(centre, obstacle=TRAINED_ONCE)
    training = Luck(float(np.var(values, ddof=1)) / count, count - 1)
    reach = _reach([training, text] if text else [training])
    return Estimate(centre, (centre - reach, centre + reach))


def paired_difference(rows: Trainings, controls: Trainings, split: Split, *, perplexity: bool) -> Estimate:
    """Rows less their controls, paired by training and by article."""
    pairs = list(zip(rows, controls, strict=True))
    values = [mean_score(ours, split) - mean_score(theirs, split) for ours, theirs in pairs]
    if (estimate := mean(values)).obstacle:
        return estimate
    counts = [row["articles"][split]["counts"] for side in (*rows, *controls) for row in side]
    if len(set(map(len, counts))) > 1:
        return Estimate(estimate.value, obstacle="the rows were scored on different articles")
    scored = np.all(counts, axis=0)
    if scored.sum() < FEWEST_ARTICLES:
        return Estimate(estimate.value, obstacle=f"the text has fewer than {FEWEST_ARTICLES} articles")

    def without_each_article(side: Sequence[Measured]) -> np.ndarray:
        sums, counts = np.array(
            [[(a := row["articles"][split])["sums"], a["counts"]] for row in side]
        ).swapaxes(0, 1)
        means = (sums.sum(1, keepdims=True) - sums) / (counts.sum(1, keepdims=True) - counts)
        return (np.exp(means) if perplexity else means).mean(0)[scored]

    left_out = np.array([without_each_article(ours) - without_each_article(theirs) for ours, theirs in pairs])
    return mean(values, _luck_of_text(left_out, np.array(counts[0], float)[scored]))


def share(shares: Sequence[float], count: int, controls: Sequence[float] | None = None) -> Estimate:
    """A share of the same `count` tokens in each training, less its control's if there is one."""
    sides = [shares] if controls is None else [shares, controls]
    # Two tokens more of each kind, so that a share of 0 or 1 does not seem certain (Agresti and Coull).
    chances = (np.mean(sides, axis=1) * count + 2) / (count + 4)
    text = Luck(float((chances * (1 - chances)).sum()) / (count + 4), count)
    return mean(shares if controls is None else np.subtract(shares, controls).tolist(), text)


def mean_score(rows: Sequence[Measured], split: Split) -> float:
    return float(np.mean([score(row, split) for row in rows]))


def _luck_of_text(left_out: np.ndarray, lengths: np.ndarray) -> Luck:
    """By the jackknife, from the (trainings, articles) estimates that each leave one article out."""
    trainings, articles = left_out.shape
    centred = left_out - left_out.mean(1, keepdims=True)
    shared = centred.mean(0)
    # What differs between trainings on one article is already in the variance between trainings.
    counted = np.square(centred - shared).sum() / (trainings * (trainings - 1))
    variance = max(np.square(shared).sum() - counted, 0) * (articles - 1) / articles
    equal_articles = lengths.sum() ** 2 / np.square(lengths).sum()  # a few long ones count as few
    return Luck(float(variance), max(float(equal_articles) - 1, 1))


def _reach(parts: Sequence[Luck]) -> float:
    """Half the interval's width.

    With three trainings, Welch's interval covers as little as 92% and Cochran and Cox's as much as 98%.
    Their mean stays between 93% and 97%.
    """
    variances, freedoms = np.array(parts).T
    if not (total := variances.sum()):
        return 0.0
    welch = stdtrit(1 / (np.square(variances / total) / freedoms).sum(), 0.975) * total**0.5
    cochran = (np.square(stdtrit(freedoms, 0.975)) * variances).sum() ** 0.5
    return float(welch + cochran) / 2
