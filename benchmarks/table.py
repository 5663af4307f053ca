"""Turns a run's records into comparisons, and those into tables."""

import statistics
from typing import NamedTuple

from benchmarks.records import Record


class Comparison(NamedTuple):
    ours: Record
    theirs: Record | None

    @property
    def ratio(self) -> float | None:
        return self.theirs.milliseconds / self.ours.milliseconds if self.theirs else None


def sections(run: list[Record]) -> dict[tuple[str, str], list[Comparison]]:
    """For each group and baseline, every row's fastest contender of ours and of PyTorch's."""
    fastest: dict[tuple[str, str], dict[str, dict[bool, Record]]] = {}
    for record in run:
        sides = fastest.setdefault((record.group, record.against), {}).setdefault(record.row, {})
        sides[record.ours] = min(record, sides.get(record.ours, record), key=lambda r: r.milliseconds)
    return {
        section: [Comparison(sides[True], sides.get(False)) for sides in rows.values() if True in sides]
        for section, rows in fastest.items()
    }


def caption(run: list[Record]) -> str:
    machine = dict(run[-1].machine)
    device = machine.pop("device")
    return f"{device}: {', '.join(f'{name} {value}' for name, value in machine.items())}."


def summary(run: list[Record]) -> str:
    """A line for each group and baseline, with its worst row."""
    lines = [["Work", "Against", "Rows", "Speed-up", "Worst row", "Our memory, at worst"]]
    for (group, against), comparisons in sections(run).items():
        if not (paired := [comparison for comparison in comparisons if comparison.theirs]):
            continue
        mean, worst = statistics.geometric_mean(c.ratio for c in paired), min(paired, key=lambda c: c.ratio)
        memory = [
            ours.peak_megabytes / theirs.peak_megabytes for ours, theirs in paired if theirs.peak_megabytes
        ]
        speeds = [f"**{_times(mean)}**", f"{_times(worst.ratio)}: {worst.ours.row}"]
        lines.append(
            [group.capitalize(), against, str(len(paired)), *speeds, _times(max(memory, default=None))]
        )
    return _markdown(lines)


def every_row(run: list[Record]) -> str:
    lines = [["Work", "Against", "Baseline, ms", "Ours, ms", "Peak MB", "Error", "Speed-up"]]
    for (group, against), comparisons in sections(run).items():
        for comparison in comparisons:
            ours, theirs = comparison
            times = [_time(theirs), _time(ours)]
            pairs = [_pair(comparison, "peak_megabytes", ".0f"), _pair(comparison, "error", ".0e")]
            lines.append(
                [f"{group.capitalize()}: {ours.row}", against, *times, *pairs, _times(comparison.ratio)]
            )
    return _markdown(lines)


def _markdown(lines: list[list[str]]) -> str:
    """Without the columns that have nothing in them, such as memory on a CPU."""
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    columns = [(title, "-" * max(map(len, [title, *cells])), *cells) for title, *cells in columns]
    widths = [len(column[1]) for column in columns]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in zip(*columns, strict=True))


def _time(record: Record | None) -> str:
    if record is None:
        return ""
    notes = [note for note in (record.means, record.path) if note and note not in record.against]
    figure = f"{record.milliseconds:.3g}" if record.milliseconds < 100 else f"{record.milliseconds:.0f}"
    return f"{figure} ({', '.join(notes)})" if notes else figure


def _pair(comparison: Comparison, field: str, style: str) -> str:
    values = [getattr(record, field, None) for record in (comparison.theirs, comparison.ours)]
    if values == [None, None]:
        return ""
    return " / ".join("–" if value is None else format(value, style) for value in values)


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"
