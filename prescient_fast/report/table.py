"""A table as data, which each output format renders in its own way."""

from dataclasses import dataclass
from math import isfinite

from prescient_fast.study.intervals import Estimate
from prescient_fast.study.results import Guess

DIGITS = {"perplexity": 2, "cosine": 3, "share": 1, "count": 0, "length": 1, "seconds": 1}


@dataclass(frozen=True)
class Number:
    value: float
    unit: str
    interval: tuple[float, float] | None = None
    best: bool = False
    signed: bool = False  # a difference, whose interval is given by its ends

    @classmethod
    def of(cls, estimate: Estimate, unit: str, best: bool = False, signed: bool = False) -> "Number":
        return cls(estimate.value, unit, estimate.interval, best, signed)

    @property
    def figure(self) -> str:
        if not isfinite(self.value):
            return "diverged"
        return self._format(self.value) + ("%" if self.unit == "share" else "")

    @property
    def spread(self) -> str:
        if self.interval is None:
            return ""
        low, high = self.interval
        return (
            f"[{self._format(low)}, {self._format(high)}]"
            if self.signed
            else f"± {self._format((high - low) / 2)}"
        )

    def __str__(self) -> str:
        return f"{self.figure} {self.spread}".strip()

    def _format(self, value: float) -> str:
        # A small difference in perplexity gets one more digit, or its interval would seem to end at zero.
        small = self.signed and self.unit == "perplexity" and abs(self.value) < 1
        value = value * (100 if self.unit == "share" else 1)
        return f"{value:{'+' if self.signed else ''}.{DIGITS[self.unit] + small}f}"


@dataclass(frozen=True)
class Guesses:
    guesses: list[Guess]
    actual: str  # the word that came

    def __str__(self) -> str:
        return " ".join(guess["word"] for guess in self.guesses)


Cell = str | Number | Guesses


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: list[str]  # a line break in a heading is kept on screen, and is a space in a file
    rows: list[list[Cell]]
    note: str = ""

    @property
    def headings(self) -> list[str]:
        return [column.replace("\n", " ") for column in self.columns]

    @property
    def alignment(self) -> list[str]:
        columns = zip(*self.rows, strict=True)
        return ["right" if any(isinstance(c, Number) for c in column) else "left" for column in columns]
