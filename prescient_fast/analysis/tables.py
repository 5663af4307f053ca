"""Tables with one row per token, and writing them as TSV or as CSV for a spreadsheet."""

import math
import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from prescient_fast.corpus.display import spreadsheet_text

Columns = dict[str, np.ndarray | list[str]]

DECIMALS = "%.4f"
NUMBER = re.compile(r"[-+]?(?:\d*[.,])?\d+(?:[eE][-+]?\d+)?")


def concatenate(parts: Iterable[Columns]) -> Columns:
    tables = list(parts)
    return {
        name: np.concatenate([table[name] for table in tables])
        if isinstance(first, np.ndarray)
        else list(chain.from_iterable(table[name] for table in tables))
        for name, first in tables[0].items()
    }


class TableWriter:
    """Writes a header and then rows. Text is passed through `protect`, and quoted as the csv module does."""

    def __init__(
        self, write: Callable[[str], object], separator: str = "\t", protect: Callable[[str], str] = str
    ) -> None:
        self.write, self.separator, self.protect = write, separator, protect
        self.needs_quotes = re.compile('["\r\n\t]' if separator == "\t" else '["\r\n\t,;]').search
        self.started = False

    @classmethod
    def for_spreadsheets(cls, write: Callable[[str], object]) -> "TableWriter":
        write("\ufeff")  # without it Excel does not read UTF-8
        return cls(write, ",", lambda text: text if NUMBER.fullmatch(text) else spreadsheet_text(text))

    def add(self, columns: Columns) -> None:
        if not self.started:
            self.write(self.separator.join(map(self._cell, columns)) + "\n")
            self.started = True
        formats, values = zip(*map(self._formatted, columns.values()), strict=True)
        cells: list[object] = [None] * (len(values) * len(values[0]))
        for index, column in enumerate(values):
            cells[index :: len(values)] = column
        self.write(
            (self.separator.join(formats) + "\n") * len(values[0]) % tuple(cells)
        )  # one call, for speed

    def _formatted(self, column: np.ndarray | list[str]) -> tuple[str, list[Any]]:
        if isinstance(column, list):
            changed = {text: cell for text in set(column) if (cell := self._cell(text)) != text}
            return "%s", list(map(changed.get, column, column))
        if np.isnan(column).any():
            return "%s", ["" if math.isnan(value) else DECIMALS % value for value in column.tolist()]
        return DECIMALS if column.dtype.kind == "f" else "%d", column.tolist()

    def _cell(self, text: str) -> str:
        text = self.protect(text)
        return '"' + text.replace('"', '""') + '"' if self.needs_quotes(text) else text
