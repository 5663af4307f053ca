"""Means over paired seeds, and 95% intervals for them and for differences."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from prescient_fast.errors import UserError
from prescient_fast.study.results import FORMAT, SPLITS, Measured, Results, Run, Split

Interval = tuple[float, float]
RESAMPLES = 4000
FEWEST_ARTICLES = 5  # with fewer, the bootstrap's interval would be far too narrow
Z = 1.959964
# Merged runs may differ in these. Hashes stand in for the texts' paths, and its perplexity for the base's.
FREE_SETTINGS = {"seed", "seeds", "device", "base", "checkpoint.seconds"}
FREE_SETTINGS |= {"corpus.data", "corpus.future_data", "corpus.encoding"}
TABLE_KEYS = {
    "future_words": ("source", "n"),
    "future_bags": ("source", "window"),
    "language_models": ("model",),
}


class Estimate(NamedTuple):
    value: float  # the mean over seeds
    over_seeds: Interval | None = None  # Student's t, given two seeds or more
    over_text: Interval | None = None  # from the luck of the text that was scored

    @property
    def interval(self) -> Interval | None:
        """The span of both intervals: what holds across it survives either kind of luck."""
        known = [interval for interval in (self.over_seeds, self.over_text) if interval]
        return (min(low for low, _ in known), max(high for _, high in known)) if known else None


def mean(values: Sequence[float]) -> Estimate:
    """The mean of one value per seed."""
    centre, seeds = fmean(values), len(values)
    if seeds < 2:
        return Estimate(centre)
    reach = float(stdtrit(seeds - 1, 0.975) * np.std(values, ddof=1) / seeds**0.5)
    return Estimate(centre, (centre - reach, centre + reach))


def paired_difference(
    rows: Sequence[Measured], controls: Sequence[Measured], split: Split, *, perplexity: bool
) -> Estimate:
    """Rows less their controls, one pair per seed. A resample draws the same articles for all of them."""
    estimate = mean([row[split] - control[split] for row, control in zip(rows, controls, strict=True)])
    sums = np.array([[row["articles"][split]["sums"] for row in side] for side in (rows, controls)])
    counts = np.array([[row["articles"][split]["counts"] for row in side] for side in (rows, controls)])
    scored = counts.all(axis=(0, 1))
    articles = int(scored.sum())
    if articles < FEWEST_ARTICLES:
        return estimate
    picks = np.random.default_rng(0).integers(articles, size=(articles, RESAMPLES))
    times_drawn = np.bincount((picks * RESAMPLES + np.arange(RESAMPLES)).ravel(), minlength=picks.size)
    weights = times_drawn.reshape(picks.shape).astype(float)
    scores = (sums[..., scored] @ weights) / (counts[..., scored] @ weights)  # (2, seeds, resamples)
    ours, theirs = np.exp(scores) if perplexity else scores
    low, high = np.quantile((ours - theirs).mean(axis=0), [0.025, 0.975]).tolist()
    return estimate._replace(over_text=(low, high))


def share(shares: Sequence[float], count: int) -> Estimate:
    """A share of the same `count` tokens in each seed, with Wilson's interval over the tokens."""
    estimate = mean(shares)
    centre, spread = estimate.value, Z * Z / count
    reach = (spread * centre * (1 - centre) + spread**2 / 4) ** 0.5
    low, high = ((centre + spread / 2 + side * reach) / (1 + spread) for side in (-1, 1))
    return estimate._replace(over_text=(low, high))


def share_difference(shares: Sequence[float], controls: Sequence[float], count: int) -> Estimate:
    """Shares less their controls', with Newcombe's interval over the tokens."""
    estimate = mean([ours - theirs for ours, theirs in zip(shares, controls, strict=True)])
    ours, theirs = (share([fmean(side)], count) for side in (shares, controls))
    assert ours.over_text and theirs.over_text
    below = np.hypot(ours.value - ours.over_text[0], theirs.over_text[1] - theirs.value)
    above = np.hypot(ours.over_text[1] - ours.value, theirs.value - theirs.over_text[0])
    return estimate._replace(over_text=(estimate.value - float(below), estimate.value + float(above)))


def merge_runs(runs: Sequence[Run]) -> Results:
    """The results of one experiment under one seed or several."""
    runs = sorted(runs, key=lambda run: run["seed"])
    for earlier, run in pairwise(runs):
        _check_paired(earlier, run)
    tables: Any = {table: _mean_rows(runs, table) for table in TABLE_KEYS}
    results: Results = {"format": FORMAT, **tables, "runs": runs}  # type: ignore[typeddict-item]
    return results


def _mean_rows(runs: Sequence[Any], table: str) -> list[dict[str, Any]]:
    by_key: dict[tuple[Any, ...], list[Measured]] = {}
    for run in runs:
        for row in run[table]:
            by_key.setdefault(tuple(row[key] for key in TABLE_KEYS[table]), []).append(row)
    merged = []
    for key, rows in by_key.items():
        if len(rows) != len(runs):
            raise UserError(f"cannot merge: not every run has the row {key} of {table}")
        means = {split: mean([row[split] for row in rows]) for split in SPLITS}
        merged.append(dict(zip(TABLE_KEYS[table], key, strict=True)) | {s: means[s].value for s in SPLITS})
        if len(rows) > 1:
            merged[-1]["interval"] = {split: list(means[split].over_seeds or ()) for split in SPLITS}
    return merged


def _check_paired(first: Run, second: Run) -> None:
    if first["seed"] == second["seed"]:
        raise UserError(f"cannot merge: seed {first['seed']} comes twice, which would narrow the intervals")
    ours, theirs = _experiment(first), _experiment(second)
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            seeds = f"seeds {first['seed']} and {second['seed']}"
            raise UserError(f"cannot merge {seeds}: {key} differs ({ours.get(key)} and {theirs.get(key)})")


def _experiment(run: Run) -> dict[str, Any]:
    """What merged runs must share."""
    facts: dict[str, Any] = {
        f"the {name} text": digest[:12] for name, digest in run["corpus"]["hashes"].items()
    }
    for name, value in run["settings"].items():
        if isinstance(value, dict):
            facts |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            facts[name] = value
    if facts.get("base"):
        base = next(row for row in run["language_models"] if row["model"] == "base")
        facts["the given base's perplexity"] = f"{base['valid']:.4g}"
    return {key: value for key, value in facts.items() if key not in FREE_SETTINGS}
