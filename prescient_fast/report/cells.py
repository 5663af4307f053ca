"""A table as data, which each output format renders in its own way."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from prescient_fast.study.results import Guess
from prescient_fast.study.statistics import Interval

DIGITS = {"perplexity": 2, "cosine": 3, "share": 1, "count": 0, "length": 1}


@dataclass(frozen=True)
class Number:
    value: float
    unit: str
    interval: Interval | None = None
    best: bool = False
    signed: bool = False  # a difference, whose interval is given by its ends

    @property
    def figure(self) -> str:
        return self._format(self.value, self.signed) + ("%" if self.unit == "share" else "")

    @property
    def spread(self) -> str:
        if self.interval is None:
            return ""
        low, high = self.interval
        if self.signed:
            return f"[{self._format(low, True)}, {self._format(high, True)}]"
        return f"± {self._format((high - low) / 2, False)}"

    def __str__(self) -> str:
        return f"{self.figure} {self.spread}".strip()

    def _format(self, value: float, signed: bool) -> str:
        # A small difference in perplexity gets one more digit, or its interval would seem to end at zero.
        small = signed and self.unit == "perplexity" and abs(self.value) < 1
        value = value * (100 if self.unit == "share" else 1)
        return f"{value:{'+' if signed else ''}.{DIGITS[self.unit] + small}f}"


@dataclass(frozen=True)
class Guesses:
    guesses: list[Guess]
    actual: str  # the word that came

    def __str__(self) -> str:
        return " ".join(guess["word"] for guess in self.guesses)


Cell = str | Number | Guesses


class Column(NamedTuple):
    label: str
    group: str = ""  # a heading shared with its neighbours

    def __str__(self) -> str:
        return f"{self.group} {self.label}".strip()


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: list[Column]
    rows: list[list[Cell]]
    note: str = ""

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper row of headings with the columns that each spans, if there is one."""
        headings = [column.group for column in self.columns]
        return [(heading, len(list(run))) for heading, run in groupby(headings)] if any(headings) else []

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)
