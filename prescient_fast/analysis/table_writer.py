"""Writing tables as exact TSV, or as CSV for a spreadsheet."""

import io
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from prescient_fast.analysis.table_files import JSON_LINES, OTHER_FORMATS, format_of
from prescient_fast.analysis.tables import Columns, cells_of
from prescient_fast.corpus.display import printable, spreadsheet_text
from prescient_fast.corpus.text import OPENERS
from prescient_fast.errors import UserError
from prescient_fast.outputs import Job, output_file

DECIMALS = "%.4f"
NUMBER = re.compile(r"[-+]?(?:\d*[.,])?\d+(?:[eE][-+]?\d+)?")
ROWS = 1 << 14  # formatted at once


class TableWriter:
    """Writes a header and then rows. Text is passed through `protect`, and quoted as the csv module does."""

    def __init__(
        self, write: Callable[[str], object], separator: str = "\t", protect: Callable[[str], str] = str
    ) -> None:
        self.write, self.separator, self.protect = write, separator, protect
        self.needs_quotes = re.compile('["\r\n\t]' if separator == "\t" else '["\r\n\t,;]').search
        self.started = False

    def add(self, columns: Columns) -> None:
        if not self.started:
            self.write(self.separator.join(map(self._cell, columns)) + "\n")
            self.started = True
        for first in range(0, len(next(iter(columns.values()))), ROWS):
            parts = (self._formatted(column[first : first + ROWS]) for column in columns.values())
            formats, values = zip(*parts, strict=True)
            cells: list[object] = [None] * (len(values) * len(values[0]))
            for index, column in enumerate(values):
                cells[index :: len(values)] = column
            self.write((self.separator.join(formats) + "\n") * len(values[0]) % tuple(cells))  # one call

    def _formatted(self, column: Any) -> tuple[str, list[Any]]:
        if not isinstance(column, np.ndarray):
            texts = column if isinstance(column, list) else cells_of(column)
            changed = {text: cell for text in set(texts) if (cell := self._cell(text)) != text}
            return "%s", list(map(changed.get, texts, texts))
        if np.isnan(column).any():
            return "%s", ["" if math.isnan(value) else DECIMALS % value for value in column.tolist()]
        return DECIMALS if column.dtype.kind == "f" else "%d", column.tolist()

    def _cell(self, value: object) -> str:
        text = "" if value is None else self.protect(str(value))
        return '"' + text.replace('"', '""') + '"' if self.needs_quotes(text) else text


@contextmanager
def table_output(out: Path | None, job: Job, overwrite: bool) -> Iterator[TableWriter]:
    """A writer to standard output, or to `out` in the format that its name says."""
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # the table is data, whatever the locale
        yield TableWriter(sys.stdout.write, protect=printable if sys.stdout.isatty() else str)
        sys.stdout.flush()
        return
    if format_of(out) in (*OTHER_FORMATS, *JSON_LINES, ".tar"):
        raise UserError(f"cannot write {out}: name a .csv or a .tsv file, which may end in .gz, .bz2 or .xz")
    opener = OPENERS.get(out.suffix.lower(), open)
    with output_file(out, job, overwrite) as draft, opener(draft, "wt", encoding="utf-8", newline="") as file:
        if format_of(out) == ".csv":
            file.write("\ufeff")  # without it Excel does not read UTF-8
            yield TableWriter(file.write, ",", _no_formula)
        else:
            yield TableWriter(file.write)


def _no_formula(text: str) -> str:
    return text if NUMBER.fullmatch(text) else spreadsheet_text(text)
