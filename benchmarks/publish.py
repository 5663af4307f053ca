"""Redraws the table and chart of docs/speed.md from saved records.

Usage: python -m benchmarks.publish [RECORDS.json]
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks import table

DOCS = Path(__file__).parents[1] / "docs"


def chart(run: dict[str, Any]) -> Figure:
    """A line for each group and baseline, with a dot for each of its rows."""
    ratios = {f"{group} ({against})": [c.ratio for c in comparisons if c.ratio]
              for (group, against), comparisons in table.sections(run).items()}  # fmt: skip
    ratios = {name: values for name, values in ratios.items() if values}
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for line, values in enumerate(ratios.values()):
        colours = ["#1b7f5c" if ratio >= 1 else "#c2452d" for ratio in values]
        axes.scatter(values, [line] * len(values), c=colours, alpha=0.75, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="grey", linewidth=1, linestyle="--")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    axes.set_xlabel("PyTorch's time / ours; one dot for each row")
    axes.set_title(run["machine"]["device"] + ("" if run["gpu"] else ": no GPU figures"))
    return figure


def publish(records: Path) -> None:
    run, page = json.loads(records.read_text()), DOCS / "speed.md"
    chart(run).savefig(DOCS / "speed.png", dpi=110)
    drawn = f"<!-- figures -->\n![Each row's ratio](speed.png)\n\n{table.markdown(run)}<!-- end -->"
    text = re.sub("<!-- figures -->.*<!-- end -->", lambda _: drawn, page.read_text("utf-8"), flags=re.S)
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    publish(Path(sys.argv[1] if len(sys.argv) > 1 else ".benchmarks/records.json"))
