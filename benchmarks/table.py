"""Turns a run's records into comparisons, and those into one table."""

import itertools
import statistics
from typing import Any, NamedTuple


class Record(NamedTuple):
    group: str
    row: str
    against: str
    ours: bool
    means: str
    milliseconds: float
    peak_megabytes: float | None
    error: float | None
    path: str  # which of our kernels ran


class Comparison(NamedTuple):
    ours: Record
    theirs: Record | None

    @property
    def ratio(self) -> float | None:
        return self.theirs.milliseconds / self.ours.milliseconds if self.theirs else None


def sections(run: dict[str, Any]) -> dict[tuple[str, str], list[Comparison]]:
    """For each group and baseline, every row's fastest contender of ours and of PyTorch's."""
    fastest: dict[tuple[str, str], dict[str, dict[bool, Record]]] = {}
    for record in itertools.starmap(Record, (entry.values() for entry in run["records"])):
        sides = fastest.setdefault((record.group, record.against), {}).setdefault(record.row, {})
        sides[record.ours] = min(record, sides.get(record.ours, record), key=lambda r: r.milliseconds)
    return {
        section: [Comparison(sides[True], sides.get(False)) for sides in rows.values() if True in sides]
        for section, rows in fastest.items()
    }


def markdown(run: dict[str, Any]) -> str:
    lines = [["Work", "Against", "Ours, ms", "PyTorch, ms", "Peak MB", "Error", "Ratio"]]
    for (group, against), comparisons in sections(run).items():
        for comparison in comparisons:
            ours, theirs = comparison
            times = [_time(ours), _time(theirs)]
            pairs = [_pair(comparison, "peak_megabytes", ".0f"), _pair(comparison, "error", ".1e")]
            lines.append([f"{group}: {ours.row}", against, *times, *pairs, _ratio(comparison.ratio)])
        if len(ratios := [c.ratio for c in comparisons if c.ratio]) > 1:
            mean = _ratio(statistics.geometric_mean(ratios))
            lines.append([f"**{group}: geometric mean**", against, "", "", "", "", f"**{mean}**"])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    rows = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    return "\n".join([caption(run), "", *rows, ""])


def caption(run: dict[str, Any]) -> str:
    machine = "; ".join(f"{name} {value}" for name, value in run["machine"].items())
    warning = "" if run["gpu"] else "**Small cases on a CPU: these are no GPU figures.** "
    return f"{warning}Medians from one run. Peak memory and error are ours / PyTorch's. {machine}."


def _time(record: Record | None) -> str:
    return (
        f"{record.milliseconds:.4g} ({', '.join(filter(None, [record.means, record.path]))})"
        if record
        else ""
    )


def _pair(comparison: Comparison, field: str, style: str) -> str:
    values = [getattr(record, field, None) for record in comparison]
    return " / ".join("–" if value is None else format(value, style) for value in values)


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"
