"""Tables with one row per token, and writing them as TSV or as CSV for a spreadsheet."""

import re
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np

from prescient_fast.corpus.display import spreadsheet_text

Columns = dict[str, np.ndarray | list[str]]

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
        rows = zip(*map(self._cells, columns.values()), strict=True)
        self.write("\n".join(map(self.separator.join, rows)) + "\n")

    def _cells(self, column: np.ndarray | list[str]) -> Iterable[str]:
        if isinstance(column, list):
            return map({text: self._cell(text) for text in set(column)}.__getitem__, column)
        if column.dtype.kind == "f":
            return ("%.4f\n" * len(column) % tuple(column.tolist())).replace("nan", "").splitlines()
        values = column.tolist()
        return map({value: str(value) for value in set(values)}.__getitem__, values)

    def _cell(self, text: str) -> str:
        text = self.protect(text)
        return '"' + text.replace('"', '""') + '"' if self.needs_quotes(text) else text
