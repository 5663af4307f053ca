"""Reading a table of stimuli, as spreadsheets save them."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from prescient_fast.analysis.tables import Columns
from prescient_fast.corpus.text import OPENERS, read_lines
from prescient_fast.errors import UserError

SEPARATORS = "\t,;|"  # the tab is first because a table of one column must not be cut at its commas
HEAD = 50  # lines in which the header is looked for

OtherColumns = list[tuple[str, list[str]]]


class Row(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_stimuli(path: Path, column: str | None, encoding: str) -> tuple[Iterable[str], OtherColumns]:
    """The lines of a text file, or the cells of a table's `column` and the table's other columns."""
    if column is None:
        if (path.stem if path.suffix.lower() in OPENERS else path.name).lower().endswith((".csv", ".tsv")):
            head = list(islice(read_lines(path, encoding), HEAD))
            raise UserError(f"{path} is a table: choose a column with --column; {_column_names(head)}")
        return read_lines(path, encoding), []
    lines = [line + "\n" for line in read_lines(path, encoding)]
    header = _find_header(path, lines[:HEAD], column)
    chosen = _column_index(path, header.cells, column)
    columns = [list(cells) for cells in zip(*_body(path, lines, header, chosen), strict=True)]
    if not columns:
        raise UserError(f"{path} has no rows below its header")
    others = [
        (name or f"column_{index + 1}", cells)
        for index, (name, cells) in enumerate(zip(header.cells, columns, strict=True))
        if index != chosen and (name or any(cells))
    ]
    return columns[chosen], others


def with_other_columns(tokens: Columns, others: OtherColumns) -> Columns:
    """`tokens`, followed by the other cells of each one's stimulus."""
    rows, joined = (np.asarray(tokens["sentence_id"]) - 1).tolist(), dict(tokens)
    for name, cells in others:
        while name in joined:
            name = f"input_{name}"
        joined[name] = [cells[row] for row in rows]
    return joined


def _find_header(path: Path, head: list[str], column: str) -> Row:
    """The first row that names `column`. Alone in its row, the name may be a title above a wider table."""
    rows = _every_reading(head)
    found = sorted((row for row in rows if _key(column) in map(_key, row.cells)), key=lambda row: row.line)
    if not found:
        raise UserError(f"{path} has no column {column!r}; {_column_names(head)}")
    for header in found:
        below = [row for row in rows if row.separator == header.separator and row.line > header.line]
        if _filled(header) > 1 and (header is found[0] or (below and all(row.cells[1:] for row in below))):
            return header
    return found[0]


def _column_index(path: Path, names: list[str], column: str) -> int:
    same = [index for index, name in enumerate(names) if name == column]
    same = same or [index for index, name in enumerate(names) if _key(name) == _key(column)]
    if len(same) > 1:
        raise UserError(f"{path} has more than one column {column!r}")
    return same[0]


def _body(path: Path, lines: list[str], header: Row, chosen: int) -> Iterator[list[str]]:
    width = len(header.cells)
    for line, separator, cells in _rows_from(path, lines, header)[1:]:
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line}: more cells than the header; quote text with a {separator!r}"
            )
        cells = (cells + [""] * width)[:width]
        if not cells[chosen]:
            raise UserError(
                f"{path}, line {line}: no {header.cells[chosen]!r}; fill that cell or delete the row"
            )
        if cells != header.cells:  # tables that were joined repeat it
            yield cells


def _rows_from(path: Path, lines: list[str], header: Row) -> list[Row]:
    """Quotes are read as spreadsheets write them, except in a TSV where they can only be part of the text."""
    lines, is_tsv = lines[header.line - 1 :], header.separator == "\t"
    try:
        rows = list(_parse(lines, header.separator, header.line, strict=True))
        if not (is_tsv and any("\t" in cell and "\n" in cell for row in rows for cell in row.cells)):
            return rows
    except csv.Error as error:
        if not is_tsv:
            raise UserError(
                f"{path}, {error}; a cell with quotes must be quoted, and they doubled"
            ) from error
    rows = [
        Row(n, "\t", [cell.strip() for cell in line.split("\t")]) for n, line in enumerate(lines, header.line)
    ]
    return list(filter(_filled, rows))


def _parse(lines: list[str], separator: str, first_line: int = 1, strict: bool = False) -> Iterator[Row]:
    """The rows that are not empty."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), first_line
    try:
        for cells in reader:
            if _filled(row := Row(line, separator, [cell.strip() for cell in cells])):
                yield row
            line = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from error


def _every_reading(head: list[str]) -> list[Row]:
    """The first rows, as each separator would cut them."""
    starts = [line[: csv.field_size_limit() // (HEAD + 1)] for line in head]
    return [row for separator in SEPARATORS for row in _parse(starts, separator)]


def _column_names(head: list[str]) -> str:
    rows = _every_reading(head)
    if not rows:
        return "it is empty"
    first_lines = sorted({row.line for row in rows})[:2]  # the first may be a title
    header = max((row for row in rows if row.line in first_lines), key=lambda row: (_filled(row), -row.line))
    return f"line {header.line} has " + ", ".join(repr(name[:40]) for name in header.cells[:20] if name)


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))
