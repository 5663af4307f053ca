"""Surprisal by region and condition, with intervals over items."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from prescient_fast.analysis.delimited import name_key
from prescient_fast.analysis.fragments import NAMES_A_REGION
from prescient_fast.analysis.groups import NAMES_A_READER
from prescient_fast.analysis.stimuli import Rows, Stimuli
from prescient_fast.analysis.tables import cells_of
from prescient_fast.analysis.tokens import places
from prescient_fast.corpus.display import printable
from prescient_fast.errors import UserError
from prescient_fast.outputs import Job, output_file

FORMATS = (".png", ".pdf", ".svg")
MOST_CONDITIONS, MOST_REGIONS = 10, 60
MARKERS = "osD^vP<>X*"  # so that the lines differ in grey too


class RegionPlot:
    """Of the grouping columns, one names the item, one may name its reader, and the others its condition."""

    def __init__(self, rows: Rows, path: Path) -> None:
        assert rows.keys
        self.path, cells = path, {name: cells_of(column) for name, column in rows.columns.items()}
        keys = [key for key in rows.keys if not NAMES_A_READER(name_key(key))] or rows.keys
        item = next((key for key in keys if "item" in name_key(key)), keys[0])
        self.items, self.sentences = cells[item], rows.sentence.tolist()
        self.factors = [key for key in keys if key != item]
        self.conditions = [
            ", ".join(str(cells[key][row]) for key in self.factors) for row in range(len(rows.texts))
        ]
        place = np.empty_like(rows.sentence)
        place[rows.sentence.argsort(kind="stable")] = places(np.bincount(rows.sentence))
        others = [name for name in cells if name not in (rows.column, *rows.keys)]
        labels = [name for name in others if NAMES_A_REGION(name_key(name))]
        label = max(labels, key=lambda name: "region" in name_key(name), default=None)
        self.regions = (place + 1).tolist() if label is None else cells[label]
        self.region_name = "Row of the text" if label is None else str(label)
        found: dict[Any, list[int]] = defaultdict(list)
        for region, at in zip(self.regions, place.tolist(), strict=True):
            found[region].append(at)
        self.order = sorted(found.keys() - {None}, key=lambda region: (np.mean(found[region]), str(region)))
        if len(set(self.conditions)) > MOST_CONDITIONS or len(self.order) > MOST_REGIONS:
            raise UserError(
                f"--plot draws up to {MOST_CONDITIONS} conditions and {MOST_REGIONS} regions, and with "
                f"{item!r} as the item there are {len(set(self.conditions))} and {len(self.order)}"
            )

    def means(self, surprisals: np.ndarray, filled: np.ndarray) -> dict[str, np.ndarray]:
        """For each condition, (2, regions): the mean over items, and half the width of its 95% interval."""
        from scipy.special import stdtrit

        sums: dict[tuple[str, Any], dict[Any, dict[int, float]]] = defaultdict(
            dict
        )  # by item, then by reader
        for row in np.flatnonzero(filled).tolist():
            copies = sums[self.conditions[row], self.regions[row]].setdefault(
                self.items[row], defaultdict(float)
            )
            copies[self.sentences[row]] += surprisals[row]
        lines = {condition: np.full((2, len(self.order)), np.nan) for condition in self.conditions}
        for condition, line in lines.items():
            for index, region in enumerate(self.order):
                values = [fmean(copies.values()) for copies in sums[condition, region].values()]
                if count := len(values):
                    line[0, index] = np.mean(values)
                if count > 1:
                    line[1, index] = stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5
        return lines

    def draw(self, surprisals: np.ndarray, filled: np.ndarray) -> None:
        from matplotlib.figure import Figure

        lines, at = self.means(surprisals, filled), np.arange(len(self.order))
        figure = Figure((max(6.4, 0.5 * len(at)), 4), layout="constrained")
        axes, drawn = figure.add_subplot(), []
        for index, (means, halves) in enumerate(lines.values()):
            shift = 0.3 * ((index + 0.5) / len(lines) - 0.5)  # so that the intervals do not hide each other
            drawn.append(axes.errorbar(at + shift, means, halves, marker=MARKERS[index], capsize=3))
        names = [_label(region) for region in self.order]
        axes.set_xticks(at, names)
        if len(names) * max(map(len, names), default=0) > 70:  # characters that fit side by side
            axes.set_xticks(at, names, rotation=30, ha="right")
        axes.set(xlabel=_label(self.region_name), ylabel="Surprisal (bits)")
        axes.set_title(
            f"Means and 95% intervals over {len(set(self.items)):,} items", loc="left", fontsize=10
        )
        axes.spines[["top", "right"]].set_visible(False)
        if self.factors:
            axes.legend(
                drawn, map(_label, lines), title=_label(", ".join(map(str, self.factors))), frameon=False
            )
        figure.savefig(self.path, dpi=200)


@contextmanager
def plot_output(
    path: Path | str | None, stimuli: Stimuli, job: Callable[[], Job], overwrite: bool
) -> Iterator[RegionPlot | None]:
    """Refuses at once a plot that could not be drawn or saved."""
    if path is None:
        yield None
        return
    if Path(path).suffix.lower() not in FORMATS:
        raise UserError(f"--plot needs a name that ends in one of {', '.join(FORMATS)}, not {path}")
    if not (stimuli.rows and stimuli.rows.keys):
        raise UserError("--plot needs a table with a region on each row, and --group-by ITEM,CONDITION")
    with output_file(path, job(), overwrite) as draft:
        yield RegionPlot(stimuli.rows, draft)


def _label(value: object) -> str:
    """Between dollar signs, Matplotlib would read it as mathematics."""
    return printable(str(value)[:40]).replace("$", r"\$")
