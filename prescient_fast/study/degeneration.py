"""The poster's three failures of generated text: it repeats itself, stops early and stays generic."""

from collections.abc import Sequence
from statistics import fmean


def measure(continuations: Sequence[Sequence[int]], eos: int) -> dict[str, float]:
    """For continuations of one length that run on past `<eos>`, since shares vary with length.

    Repetition is the share of 4-grams that came earlier in the same continuation. Distinctness is the
    share of different n-grams among those of all continuations.
    """
    rows = [list(row) for row in continuations]
    return {
        "repeated_4grams": fmean(1 - _distinct([row], 4) for row in rows),
        "length": fmean(row.index(eos) if eos in row else len(row) for row in rows),
        **{f"distinct_{n}": _distinct(rows, n) for n in (1, 2, 3)},
    }


def _distinct(rows: list[list[int]], n: int) -> float:
    grams = [tuple(row[start : start + n]) for row in rows for start in range(len(row) - n + 1)]
    return len(set(grams)) / len(grams) if grams else 1.0
