"""The report's plots. Each is small, so that a narrow page can stack them."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from prescient_fast.corpus.display import printable
from prescient_fast.report.checks import Check, beats
from prescient_fast.report.findings import Findings, Scores
from prescient_fast.study.results import Curve

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999", "#6a3d9a")
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "prescient",  # the same results give the same bytes
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(linestyle=['-', '--']) * cycler(color={list(COLOURS)})",
    "axes.grid": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.5,
}
FROM_SCRATCH = ("base", "A-scratch", "myopic", "matched")
LONGEST_LABEL = 20


class Plot(NamedTuple):
    caption: str
    svg: bytes
    pdf: bytes


def draw_plots(findings: Findings) -> dict[str, Plot]:
    with matplotlib.style.context(["default", STYLE]):  # a user's own style may need LaTeX or a dark page
        return {name: _render(caption, draw) for name, caption, draw in _plots(findings)}


def _plots(findings: Findings) -> Iterator[tuple[str, str, Callable[[Axes], None]]]:
    layers, bars = findings.layers(), " Bars are 95% intervals over seeds." * (len(findings.runs) > 1)
    for name, scores, caption in [
        ("words", findings.words, "Perplexity of later words, on validation. Dashed is the unigram."),
        ("bags", findings.centred, "Cosine after centring, on validation. The constant vector scores zero."),
    ]:
        if scores.names:
            yield f"layers-{name}", caption + bars, partial(_by_layer, scores, ["embedding", *layers])

    pairs = [pair for pair in findings.model_pairs() if "myopic" not in pair]  # its gap would dwarf the rest
    if checks := {pair: beats(findings.models, pair[:1], pair[1:], 0, "extra")[0] for pair in pairs}:
        caption = "Each model less its control, on test, with 95% intervals; a hollow point has none."
        caption += " A difference inside the grey band is too small to matter."
        yield "differences", caption, partial(_differences, checks)

    curves = {curve["name"]: curve for curve in findings.runs[0].get("curves", ())}
    tuned = [name for name in curves if curves[name]["kind"] == "model" and name not in FROM_SCRATCH]
    words = [f"{layer} +{findings.nearest}" for layer in layers]
    bags = [f"{layer} window {window}" for layer in layers for window in findings.bags.distances[:1]]
    for name, names, caption in [
        ("base", FROM_SCRATCH, "Training from scratch: validation, and training (dotted)."),
        ("tuned", tuned, "Table 3's chosen trials, on validation."),
        ("words", words, "Word probes: the early-stopping text, and training (dotted)."),
        ("bags", bags, "Mean-embedding probes: the early-stopping text, and training (dotted)."),
    ]:
        if chosen := [curves[each] for each in names if each in curves]:
            yield f"curves-{name}", caption, partial(_curves, chosen, name != "tuned")


def _by_layer(scores: Scores, sources: list[str], axes: Axes) -> None:
    sources = [name for name in sources if name in scores]
    for index, distance in enumerate(scores.distances):
        shift = 0.05 * (index - (len(scores.distances) - 1) / 2)  # so that the bars do not hide each other
        means = {
            at + shift: scores.mean(s, distance, "valid")
            for at, s in enumerate(sources)
            if (s, distance) in scores.rows
        }
        values = [each.value for each in means.values()]
        errors = [each.interval[1] - each.value if each.interval else 0 for each in means.values()]
        label = f"word +{distance}" if scores.perplexity else f"window {distance}"
        axes.errorbar(list(means), values, errors, marker="o", markersize=4, label=label)
    if "unigram" in scores or not scores.perplexity:
        baseline = scores.mean("unigram", scores.distances[0], "valid").value if scores.perplexity else 0
        axes.axhline(baseline, color="#777777", linestyle="--", linewidth=1)
    crowded = len(sources) * max(map(len, sources)) > 54
    axes.set_xticks(range(len(sources)), map(_label, sources), rotation=90 * crowded)
    axes.set(xlabel="What the probe reads", ylabel="Perplexity" if scores.perplexity else "Centred cosine")
    axes.margins(0.1)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


def _differences(checks: dict[tuple[str, str], Check], axes: Axes) -> None:
    axes.use_sticky_edges = False
    for row, check in enumerate(checks.values()):
        value, interval, _ = check.estimate
        colour = {"gain": COLOURS[2], "loss": COLOURS[1]}.get(check.finding, "#555555")
        axes.barh(row, -2 * check.threshold, 1, check.threshold, color="#e6e6e6", linewidth=0)
        axes.plot(interval or (value, value), [row, row], "-", color=colour)
        axes.plot(value, row, "o", color=colour, markersize=4, fillstyle="full" if interval else "none")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(checks)), [" − ".join(map(_label, pair)) for pair in checks], fontsize=8.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel="Difference in perplexity (left is better)", ylim=(len(checks) - 0.5, -0.5))


def _curves(curves: list[Curve], with_training: bool, axes: Axes) -> None:
    for curve in curves:
        steps, losses = curve["steps"], curve["held_out"]
        if "start" in curve:
            steps, losses = [0, *steps], [curve["start"], *losses]
        (line,) = axes.plot(steps, losses, marker=".", label=_label(curve["name"]))
        if with_training:
            axes.plot(curve["steps"], curve["train"], ":", color=line.get_color())
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.ticklabel_format(useOffset=False)
    axes.set(xlabel="Step", ylabel="1 − cosine" if curves[0]["kind"] == "bag" else "Loss (nats)")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


def _label(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…"


def _render(caption: str, draw: Callable[[Axes], None]) -> Plot:
    figure, svg, pdf = Figure(figsize=(4.6, 3.5)), io.BytesIO(), io.BytesIO()
    draw(figure.add_subplot())
    figure.tight_layout()
    figure.set_layout_engine(None)  # or each file would lay it out again
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(caption, svg.getvalue(), pdf.getvalue())
