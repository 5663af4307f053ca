"""CSV and TSV files, as spreadsheets, pandas and R save them. The csv module reads them, strictly."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prescient_fast.errors import UserError

SEPARATORS = "\t,;|"  # the tab is first because a table of one column must not be cut at its commas
R_HEADER = re.compile(r'"[^"]*"( "[^"]*")+$')  # write.table separates by spaces
HEAD = 50  # lines in which the header is looked for
BOM = "\ufeff"


class Row(NamedTuple):
    line: int
    cells: list[str]  # up to the last that is filled
    width: int  # with the empty ones after that

    @classmethod
    def of(cls, line: int, cells: list[str]) -> "Row":
        kept = [cell.strip() for cell in cells]
        while kept and not kept[-1]:
            kept.pop()
        return cls(line, kept, len(cells))

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def name_key(name: object) -> str:
    """What two spellings of a column's name have in common."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()).casefold())


def read_delimited(path: Path, text: str, column: str) -> list[list[str]]:
    """The header, which must name `column`, and then the rows below it, all equally wide."""
    lines = list(io.StringIO(text.replace("\n" + BOM, "\n")))
    found = [
        choice for choice in _headers(lines[:HEAD]) if name_key(column) in map(name_key, choice[2].cells)
    ]
    if not found:
        raise UserError(f"{path} has no column {column!r}; {describe_header(lines[:HEAD])}")
    # Alone in its row, the name may be a title above a wider table.
    separator, titles, header = max(found, key=lambda choice: (choice[2].filled > 1, -choice[2].line))
    first = lines[header.line - 1]
    body = "".join(lines[header.line - 1 :]).replace(BOM + first, "\n" + first)  # a join with no line end
    rows = list(_without_headers(path, _rows(path, body, separator, header.line)[1:], titles, header))
    if (separator == "\t" or first[0] == '"') and _has_row_names(rows, header.width):
        header = Row(header.line, ["", *header.cells], header.width + 1)
    for row in rows:
        if len(row.cells) > header.width:
            raise UserError(
                f"{path}, line {row.line}: more cells than the header; quote text with a {separator!r}"
            )
    return [row.cells + [""] * (header.width - len(row.cells)) for row in (header, *rows)]


def describe_header(head: list[str]) -> str:
    headers = [header for _, _, header in _headers(head)]
    if not headers:
        return "it is empty"
    header = max(headers, key=lambda row: (row.filled, -row.line))
    return f"line {header.line} has " + ", ".join(repr(name[:40]) for name in header.cells[:20] if name)


def _headers(head: list[str]) -> Iterator[tuple[str, list[Row], Row]]:
    """For each separator, the rows that can be a header, each with the titles above it."""
    for separator in " " if head and R_HEADER.match(head[0]) else SEPARATORS:
        rows: list[Row] = []
        with suppress(csv.Error):  # `_rows` reports it
            rows.extend(_parse(head, separator, 1, strict=False))
        for index, row in enumerate(rows):
            if index == 0 or _follows_titles(rows[:index], row, rows[index + 1 :]):
                yield separator, rows[:index], row


def _follows_titles(above: list[Row], row: Row, below: list[Row]) -> bool:
    """A title is narrower than its table, or a single cell above a column of sentences."""
    if not below or row.cells[0].isdecimal():
        return False
    if row.filled == 1:
        return all(title.filled == 1 for title in above) and " " in below[0].cells[-1]
    narrower = all(title.filled == 1 or len(title.cells) < len(row.cells) for title in above)
    return narrower and below[0].width >= len(row.cells)


def _rows(path: Path, body: str, separator: str, first_line: int) -> list[Row]:
    """Quotes inside a cell are escaped as R does, or doubled. In a TSV, any others are part of the text."""
    for text in dict.fromkeys([body.replace('\\"', '""'), body]):
        try:
            return list(_parse(list(io.StringIO(text)), separator, first_line, strict=True))
        except csv.Error as error:
            cause = str(error)
    if separator == "\t":
        rows = (Row.of(number, line.split("\t")) for number, line in enumerate(body.split("\n"), first_line))
        return [row for row in rows if row.cells]
    raise UserError(f"{path}, {cause}; put quotes around a cell that has any, and double those inside it")


def _parse(lines: list[str], separator: str, first_line: int, strict: bool) -> Iterator[Row]:
    """The rows that are not empty."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            joined = lines[start : reader.line_num]
            if strict and joined[1:] and all(line.count(separator) >= len(cells) - 1 for line in joined):
                raise csv.Error(f"a stray quote joins it to line {first_line + reader.line_num - 1}")
            if (row := Row.of(first_line + start, cells)).cells:
                yield row
            start = reader.line_num
    except csv.Error as error:
        raise csv.Error(f"line {first_line + start}: {error}") from error


def _without_headers(path: Path, rows: list[Row], titles: list[Row], header: Row) -> Iterator[Row]:
    """Exports that were joined repeat their titles and header. In a mere list of words, "word" is a word."""
    names, repeats = list(map(name_key, header.cells)), [title.cells for title in titles]
    if header.filled == 1 and not any(" " in row.cells[-1] for row in rows):
        names, repeats = [], []
    for row in rows:
        keys = list(map(name_key, row.cells)) if name_key(row.cells[-1]) in names else None
        if keys and keys != names and sorted(keys) == sorted(names):
            raise UserError(f"{path}, line {row.line}: a second header, with the columns in another order")
        if keys != names and row.cells not in repeats:
            yield row


def _has_row_names(rows: list[Row], width: int) -> bool:
    """R's write.table numbers the rows in a column that its header leaves out."""
    numbered = all(row.width == width + 1 and row.cells[0].isdecimal() for row in rows)
    return numbered and any(len(row.cells) > width for row in rows)
