"""How often a model prefers the acceptable sentence of a minimal pair."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from prescient_fast.analysis.groups import first_rows, number_groups
from prescient_fast.analysis.interventions import Interventions, Units, listed
from prescient_fast.analysis.running import ModelOrFolder, open_model
from prescient_fast.analysis.stimuli import (
    Names,
    Stimuli,
    find_columns,
    open_table,
    texts_of,
)
from prescient_fast.analysis.surprisal import Scorer
from prescient_fast.analysis.tables import Columns, Table, beside, cells_of, find_column, like
from prescient_fast.analysis.tokens import Tokens
from prescient_fast.analysis.totals import sentence_sums
from prescient_fast.errors import UserError

Z = 1.959964  # 95% of a normal distribution lies within so many standard deviations
OVERALL = "overall"


class PairScores(NamedTuple):
    accuracy: Table  # a row for all pairs, and then one for each group
    pairs: Table  # a row for each pair


def pairs(
    model: ModelOrFolder,
    table: Path | str | Table,
    *,
    good: str = "sentence_good",
    bad: str = "sentence_bad",
    by: Names = (),
    silence: Units | None = None,
    interventions: Interventions = (),
    tokenize: str = "auto",
    encoding: str = "utf-8",
    batch_size: int | None = None,
    half: bool = False,
    device: str = "auto",
) -> PairScores:
    """The two tables of `prescient pairs`: DataFrames if `table` is one, and otherwise dicts of columns.

    A pair is correct if its `good` sentence is less surprising than its `bad` one. Pairs that differ in an
    unknown word are left out of the accuracy, since `<unk>` is likelier than most real words.
    """
    columns = open_table(table, good, encoding)
    sentences = _sentences(columns, find_column(columns, good), find_column(columns, bad))
    keys = find_columns(columns, by)
    groups = number_groups(columns, keys, len(sentences) // 2)
    scorer = Scorer(
        open_model(model, device), listed(interventions, silence), tokenize, half=half, batch_size=batch_size
    )
    ((tokens, values),) = scorer.stream(Stimuli(sentences, whole=True))
    good_bits, bad_bits = sentence_sums(tokens, values)["surprisal"].reshape(-1, 2).T
    left_out = _differ_in_an_unknown_word(tokens)
    correct = np.where(left_out, np.nan, good_bits < bad_bits)
    scores = {"good": good_bits, "bad": bad_bits, "correct": correct, "unknown": left_out.astype(np.int64)}
    return PairScores(
        like(table, _accuracy(correct, groups if keys else None, {key: columns[key] for key in keys})),
        like(table, beside(scores, columns, theirs_first=True), same_rows=True),
    )


def _sentences(columns: Columns, good: str, bad: str) -> list[str]:
    """Each pair's good sentence, and then its bad one."""
    if good == bad:
        raise UserError(f"--good and --bad both name the column {good!r}")
    both = [texts_of(columns, name) for name in (good, bad)]
    for name, texts in zip((good, bad), both, strict=True):
        if "" in texts:
            raise UserError(
                f"row {texts.index('') + 1} of the table has no {name!r}: fill that cell or delete the row"
            )
    return [text for pair in zip(*both, strict=True) for text in pair]


def _differ_in_an_unknown_word(tokens: Tokens) -> np.ndarray:
    """An unknown word that both sentences have, such as a name, does no harm."""
    unknown: list[list[str]] = [[] for _ in tokens.sentence_sizes]
    at = np.flatnonzero(tokens.unknown)
    for sentence, word in zip(tokens.sentence_of_token[at].tolist(), tokens.typed[at], strict=True):
        unknown[sentence].append(word)
    return np.array([good != bad for good, bad in zip(unknown[::2], unknown[1::2], strict=True)], bool)


def _accuracy(correct: np.ndarray, groups: np.ndarray | None, keys: Columns) -> Columns:
    """With Wilson's 95% interval."""

    def count(chosen: np.ndarray) -> np.ndarray:
        return np.append(chosen.sum(), [] if groups is None else np.bincount(groups, chosen)).astype(np.int64)

    hits, counted = count(correct == 1), count(~np.isnan(correct))
    total = np.where(counted, counted, np.nan)
    centre = (hits + Z**2 / 2) / (total + Z**2)
    half = Z * np.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    names = [OVERALL]
    if groups is not None:
        cells = [cells_of(column) for column in keys.values()]
        names += [", ".join(str(column[row]) for column in cells) for row in first_rows(groups)]
    return {
        "group": names,
        "accuracy": hits / total,
        "low": (centre - half).clip(0),
        "high": (centre + half).clip(max=1),
        "correct": hits,
        "pairs": counted,
        "unknown": count(np.isnan(correct)),
    }
