"""Redraws docs/speed.md from a campaign's archive or from saved records. It needs neither a GPU nor torch.

A GPU's run replaces the page's GPU figures, and a CPU's its CPU figures.
"""

import argparse
import json
import re
import zipfile
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import records, table
from benchmarks.campaign import RECORDS, STATE
from benchmarks.records import Record

DOCS = Path(__file__).parents[1] / "docs"


def chart(run: list[Record]) -> Figure:
    """A line for each group and baseline, with a dot for each of its rows."""
    ratios = {f"{group} ({against})": [c.ratio for c in comparisons if c.ratio]
              for (group, against), comparisons in table.sections(run).items()}  # fmt: skip
    ratios = {name: values for name, values in ratios.items() if values}
    figure = Figure(figsize=(9, 1.2 + 0.25 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for line, values in enumerate(ratios.values()):
        colours = ["#1b7f5c" if ratio >= 1 else "#c2452d" for ratio in values]
        axes.scatter(values, [line] * len(values), c=colours, alpha=0.75, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.set_ylim(len(ratios), -1)
    axes.grid(color="0.92")
    axes.set_xlabel("PyTorch's time / ours; one dot for each row")
    axes.set_title(run[-1].machine["device"])
    return figure


def load(source: Path) -> tuple[list[Record], dict[str, dict]]:
    """The records, and how each stage ended if they are a campaign's."""
    if not zipfile.is_zipfile(source):
        return records.read(source), {}
    with zipfile.ZipFile(source) as archive:
        lines = archive.read(RECORDS).decode().splitlines() if RECORDS in archive.namelist() else []
        return records.parse(lines), json.loads(archive.read(STATE))["stages"]


def publish(source: Path, docs: Path = DOCS) -> None:
    run, stages = load(source)
    if not run:
        raise SystemExit(f"{source} holds no records")
    kind, parts = "gpu" if run[-1].on_gpu else "cpu", [table.caption(run)]
    unfinished = [
        f"{name} ({stage['status']})" for name, stage in stages.items() if stage["status"] != "passed"
    ]
    if unfinished:
        parts.append(f"These stages of the campaign did not pass: {', '.join(unfinished)}.")
    if run[-1].on_gpu:
        chart(run).savefig(docs / "speed.png", dpi=110)
        parts.append("![Each row's speed-up](speed.png)")
    details = "<details><summary>Every row. Pairs are the baseline's / ours.</summary>"
    parts += [table.summary(run), details, table.every_row(run), "</details>"]
    opening, closing, page = f"<!-- {kind} figures -->", f"<!-- end of {kind} figures -->", docs / "speed.md"
    drawn = "\n\n".join([opening, *parts, closing])
    page.write_text(
        re.sub(f"{opening}.*{closing}", lambda _: drawn, page.read_text("utf-8"), flags=re.S), "utf-8"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("source", type=Path, nargs="?", default=records.DEFAULT, help="default: %(default)s")
    publish(parser.parse_args().source)
