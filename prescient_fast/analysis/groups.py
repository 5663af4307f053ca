"""Telling which rows of a table belong together, and noticing where its labels would cut them wrongly."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np

from prescient_fast.analysis.delimited import name_key
from prescient_fast.analysis.tables import Columns, cells_of, take
from prescient_fast.errors import UserError

NAMES_A_CONDITION = re.compile(r"cond(ition)?[ _.-]?(id|name)?").fullmatch
NAMES_A_POSITION = re.compile(r"zone|position|word[ _.-]?(pos|position|num|number|index)").fullmatch
NAMES_A_READER = re.compile(r"(subj|subject|participant|worker)[ _.-]?(id|name)?").fullmatch


def number_groups(columns: Columns, keys: list[str], rows: int) -> np.ndarray:
    """Each row's group, numbered in order of first appearance."""
    cells = [cells_of(columns[key]) for key in keys]
    for key, labels in zip(keys, cells, strict=True):
        _check_labels(key, labels)
    numbers: dict[tuple[Any, ...], int] = {}
    groups = zip(*cells, strict=True) if keys else [()] * rows
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups])


def first_rows(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_index=True)[1]


def is_constant(column: Any, groups: np.ndarray) -> bool:
    """Whether `column` never changes within a group."""
    cells = cells_of(column)
    with suppress(ValueError):  # cells that hold arrays cannot be compared
        return cells == take(cells, first_rows(groups)[groups])
    return False


def tells_versions_apart(name: str, column: Any) -> bool:
    """Whether the column says which condition a row is in, or who read it."""
    is_named = NAMES_A_CONDITION(name_key(name)) or NAMES_A_READER(name_key(name))
    return bool(is_named) and None not in (cells := cells_of(column)) and len(set(cells)) > 1


def refuse_mixed_versions(columns: Columns, text: str, keys: list[str], groups: np.ndarray) -> None:
    """An item's conditions, or its copies for each reader, are texts of their own."""
    for name, column in columns.items():
        if name != text and tells_versions_apart(name, column) and not is_constant(column, groups):
            raise UserError(
                f"rows that differ in {name!r} would be joined into one text: use --group-by "
                f"{','.join(map(str, [*keys, name]))}, or rename that column if they do belong together"
            )


def refuse_scrambled(columns: Columns, groups: np.ndarray) -> None:
    """A table sorted by something else, or by its numbers as text, still says where each word belongs."""
    together = np.argsort(groups, kind="stable")
    follows = np.diff(groups[together]) == 0
    for name in filter(lambda name: NAMES_A_POSITION(name_key(name)), columns):
        cells = list(map(str, cells_of(columns[name])))
        if not all(cell.isdecimal() for cell in cells):
            continue
        positions = np.array(cells, dtype=float)[together]
        falls = np.flatnonzero(follows & (np.diff(positions) < 0))
        restarts = len(set(zip(groups[together], positions, strict=True))) < len(cells)
        if len(falls) and not restarts:
            before, row = together[falls[0] : falls[0] + 2]
            raise UserError(
                f"row {row + 1} of the table has {cells[row]} in {name!r}, after {cells[before]} in the same "
                "text: sort the rows into reading order, or rename that column if they are in it"
            )


def _check_labels(key: str, labels: list[Any]) -> None:
    spellings: dict[str, Any] = {}
    for label in dict.fromkeys(labels):
        if label is None:
            raise UserError(f"row {labels.index(None) + 1} of the table has no {key!r}: fill it on every row")
        first = spellings.setdefault(name_key(unicodedata.normalize("NFKC", str(label))).rstrip("."), label)
        if first is not label:
            raise UserError(
                f"row {labels.index(label) + 1} of the table has {label!a} in {key!r}, and an earlier one "
                f"{first!a}: spell them alike, or tell them apart more clearly"
            )
