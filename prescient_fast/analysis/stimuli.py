"""What a user asks to have read: lines of text, or a table whose rows are sentences or their parts."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prescient_fast.analysis.fragments import refuse_fragments
from prescient_fast.analysis.groups import (
    first_rows,
    is_constant,
    number_groups,
    refuse_mixed_versions,
    refuse_scrambled,
)
from prescient_fast.analysis.table_files import read_table, refuse_table
from prescient_fast.analysis.tables import (
    Columns,
    Table,
    cells_of,
    columns_of,
    describe_columns,
    find_column,
    is_frame,
    take,
)
from prescient_fast.corpus.text import read_lines
from prescient_fast.errors import UserError

Text = Path | str | Iterable[str] | Table  # a file, the text itself, its lines, or a table
Names = str | Sequence[str]  # of columns: a list, or one string with commas between


@dataclass
class Rows:
    """A table, and the sentence that each of its rows belongs to."""

    columns: Columns
    column: str  # the one that holds the text
    texts: list[str]
    keys: list[str] | None  # the columns that a sentence's rows share, if they are grouped
    sentence: np.ndarray  # by row, from 0, in order of first appearance

    def sentences(self) -> list[str]:
        if self.keys is None:
            return self.texts
        parts: list[list[str]] = [[] for _ in range(self.sentence.max() + 1)]
        for sentence, text in zip(self.sentence.tolist(), self.texts, strict=True):
            parts[sentence].append(text)
        return list(map(" ".join, parts))

    def row_of_words(self, sentence: np.ndarray, place: np.ndarray) -> np.ndarray:
        """The row of each word, given its sentence and its place there. A group's `<eos>` has none: -1."""
        if self.keys is None:
            return sentence
        counts, order = (
            np.array([len(text.split()) for text in self.texts]),
            self.sentence.argsort(kind="stable"),
        )
        rows = np.append(order.repeat(counts[order]), -1)
        sizes = np.bincount(self.sentence, counts).astype(np.int64)
        return rows[np.where(place < sizes[sentence], (sizes.cumsum() - sizes)[sentence] + place, -1)]

    def other_columns(self, sentence: np.ndarray, rows: np.ndarray | None = None) -> Columns:
        """All but the text, at `rows`. With no rows, those columns that never change within a sentence."""
        first = first_rows(self.sentence)
        others = {}
        for name, column in self.columns.items():
            if name != self.column:
                if self.keys is None or is_constant(column, self.sentence):
                    others[name] = take(column, first[sentence])
                elif rows is not None:
                    others[name] = take(column, rows)
        return others


@dataclass
class Stimuli:
    sentences: Iterable[str]  # an empty one keeps its number
    continuous: bool = False  # each starts where the last ended
    rows: Rows | None = None
    whole: bool = False  # in one block, so that sentences can share prefixes wherever they stand


def read_stimuli(
    text: Text,
    column: str | None = None,
    group_by: Names | None = None,
    continuous: bool = False,
    rows_alone: bool = False,  # whether rows that look like words or regions are meant to be read apart
    encoding: str = "utf-8",
) -> Stimuli:
    if column is None:
        if is_frame(text) or isinstance(text, Mapping):
            raise UserError(f"choose the table's text with column=; {describe_columns(columns_of(text))}")
        lines = _lines(text, continuous, encoding)
        if group_by is not None:
            raise UserError("--group-by needs a table, and --column to name its text")
        return Stimuli(lines, continuous)
    columns = open_table(text, column, encoding)
    column = find_column(columns, column)
    texts = texts_of(columns, column)
    if group_by is None:
        if not rows_alone:
            refuse_fragments(columns, column, texts)
        rows = Rows(columns, column, texts, None, np.arange(len(texts)))
    else:
        keys = find_columns(columns, group_by)
        if column in keys:
            raise UserError(
                f"--group-by names the columns that a text's rows share, and {column!r} is the text"
            )
        rows = Rows(columns, column, texts, keys, number_groups(columns, keys, len(texts)))
        refuse_mixed_versions(columns, column, keys, rows.sentence)
        refuse_scrambled(columns, rows.sentence)
    return Stimuli(rows.sentences(), continuous, rows, whole=True)


def open_table(table: Path | str | Table, column: str, encoding: str) -> Columns:
    if isinstance(table, Path | str):  # with a column, a string can only be a file's name
        return read_table(Path(table), column, encoding)
    if not (is_frame(table) or isinstance(table, Mapping)):
        raise UserError(f"the column {column!r} needs a table: a file, a DataFrame or a dict of columns")
    return columns_of(table)


def texts_of(columns: Columns, column: str) -> list[str]:
    texts = ["" if cell is None else str(cell).strip() for cell in cells_of(columns[column])]
    if not any(texts):
        raise UserError(f"the column {column!r} is empty")
    return texts


def find_columns(columns: Columns, names: Names) -> list[str]:
    parts = [names] if isinstance(names, str | int) else names
    split = ([part] if part in columns or not isinstance(part, str) else part.split(",") for part in parts)
    return list(dict.fromkeys(find_column(columns, name) for part in split for name in part if name != ""))


def _lines(text: Text, continuous: bool, encoding: str) -> Iterable[str]:
    """Empty lines count only in a continuous text, as they do in training. A list's items always do."""
    if isinstance(text, Path):
        refuse_table(text, encoding)
        lines: Iterable[str] = read_lines(text, encoding)
    elif isinstance(text, io.TextIOWrapper):
        refuse_table(Path(str(getattr(text, "name", ""))), text.encoding)
        lines = text
    elif not isinstance(text, str):
        return _checked(text)
    elif os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a long sentence)
        raise UserError(
            f"{text!r} names a file: pass Path({text!r}) to read it, or [{text!r}] to use the name"
        )
    else:
        lines = text.removesuffix("\n").split("\n")
    return lines if continuous else filter(str.strip, lines)


def _checked(lines: Iterable[object]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise UserError(f"sentence {number} is not text: {line!r:.60}")
        yield line
