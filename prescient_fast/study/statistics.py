"""Merging the runs of one experiment: the three tables' means over seeds, and every caveat."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import isnan
from typing import Any

from prescient_fast.errors import UserError
from prescient_fast.study.intervals import mean, score
from prescient_fast.study.results import FORMAT, SPLITS, Results, Run

# Merged runs may differ in these. Hashes stand in for the texts' paths, and its perplexity for the base's.
FREE_SETTINGS = {"seed", "seeds", "device", "threads", "base", "checkpoint.seconds"}
FREE_SETTINGS |= {"corpus.data", "corpus.future_data", "corpus.encoding"}
TABLE_KEYS = {
    "future_words": ("source", "n"),
    "future_bags": ("source", "window"),
    "language_models": ("model",),
}
SEEN_BY_BASE = "The base model may have trained on this future text."
MIXED_METHODS = "Some seeds come from an earlier version, which trained probes and Table 3 differently."


def merge_runs(runs: Sequence[Run]) -> Results:
    """The results of one experiment under one seed or several."""
    runs = sorted(runs, key=lambda run: run["seed"])
    for first, second in combinations(runs, 2):
        _check_paired(first, second)
    tables: Any = {table: _mean_rows(runs, table) for table in TABLE_KEYS}
    return {"format": FORMAT, "caveats": caveats(runs), **tables, "runs": runs}  # type: ignore[typeddict-item]


def rows_by_key(runs: Sequence[Mapping[str, Any]], table: str) -> dict[tuple[Any, ...], list[Any]]:
    """Each row of `table`, as every run that has it found it."""
    found: dict[tuple[Any, ...], list[Any]] = {}
    for run in runs:
        for row in run.get(table, ()):
            found.setdefault(tuple(row[key] for key in TABLE_KEYS[table]), []).append(row)
    return found


def caveats(runs: Sequence[Run]) -> list[str]:
    """Those that the runs recorded, and those that their rows show."""
    found = [caveat for run in runs for caveat in run.get("caveats", _unrecorded(run))]
    keyed = [(key[0], rows) for table in TABLE_KEYS for key, rows in rows_by_key(runs, table).items()]
    if names := {name: 0 for name, rows in keyed if any(isnan(score(r, s)) for r in rows for s in SPLITS)}:
        found.append(f"These diverged in training, and have no score: {', '.join(names)}.")
    if names := {name: 0 for name, rows in keyed if len(rows) < len(runs)}:
        found.append(f"These are left out, because not every seed has them: {', '.join(names)}.")
    if len({"caveats" in run for run in runs}) > 1:
        found.append(MIXED_METHODS)
    return list(dict.fromkeys(found))


def _unrecorded(run: Run) -> list[str]:
    """The one caveat of the first results, which had no place for it."""
    return [SEEN_BY_BASE] if run["settings"].get("base") and "future" not in run["corpus"]["hashes"] else []


def _mean_rows(runs: Sequence[Run], table: str) -> list[dict[str, Any]]:
    merged = []
    for key, rows in rows_by_key(runs, table).items():
        if len(rows) == len(runs):
            means = {split: mean([score(row, split) for row in rows]) for split in SPLITS}
            row = dict(zip(TABLE_KEYS[table], key, strict=True))
            row |= {split: None if isnan(each.value) else each.value for split, each in means.items()}
            if all(each.interval for each in means.values()):
                row["interval"] = {split: list(each.interval or ()) for split, each in means.items()}
            merged.append(row)
    return merged


def _check_paired(first: Run, second: Run) -> None:
    if first["seed"] == second["seed"]:
        raise UserError(f"cannot merge: seed {first['seed']} comes twice, which would narrow the intervals")
    ours, theirs = _facts(first), _facts(second)
    settings = _settings(first), _settings(second)
    # The first results, which hold no seconds, cannot hold the settings that came after them either.
    same_age = ("seconds" in first) == ("seconds" in second)
    for side, own, other in zip((ours, theirs), settings, reversed(settings), strict=True):
        side |= {key: value for key, value in own.items() if same_age or key in other}
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            seeds = f"seeds {first['seed']} and {second['seed']}"
            raise UserError(f"cannot merge {seeds}: {key} differs ({ours.get(key)} and {theirs.get(key)})")


def _facts(run: Run) -> dict[str, Any]:
    """What merged runs must share, beside their settings."""
    corpus = run["corpus"]
    facts: dict[str, Any] = {f"the {name} text": digest[:12] for name, digest in corpus["hashes"].items()}
    facts |= {"the vocabulary's size": corpus["vocabulary"], "the number of tokens": corpus["tokens"]}
    facts |= {"the model": run.get("model"), "having Table 3": bool(run.get("language_models"))}
    for row in run.get("language_models", ()):
        if row["model"] == "base" and run["settings"].get("base"):
            facts["the given base's perplexity"] = f"{row['valid']:.4g}"
    return facts


def _settings(run: Run) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in run["settings"].items():
        flat |= (
            {f"{name}.{key}": item for key, item in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return {key: value for key, value in flat.items() if key not in FREE_SETTINGS and value is not None}
