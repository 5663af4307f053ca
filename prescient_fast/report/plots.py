"""The report's plots, as SVG. Each is small, so that a narrow page can stack them."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from prescient_fast.report.findings import Findings, Scores
from prescient_fast.study.results import Curve

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999", "#6a3d9a")
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "prescient",  # the same results give the same bytes
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.grid": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.5,
}


class Plot(NamedTuple):
    name: str
    caption: str
    svg: str


def draw_plots(findings: Findings) -> dict[str, Plot]:
    with matplotlib.style.context(["default", STYLE]):  # a user's own style may need LaTeX or a dark page
        return {name: Plot(name, caption, _to_svg(draw)) for name, caption, draw in _plots(findings)}


def _plots(findings: Findings) -> Iterator[tuple[str, str, Callable[[Axes], None]]]:
    bars = " Bars are 95% intervals over seeds." if len(findings.runs) > 1 else ""
    caption = "Perplexity by layer and distance, on validation. Dashed is the unigram." + bars
    yield "layers-words", caption, partial(_by_layer, findings.words, "Perplexity")
    caption = (
        "Cosine after centring by layer and window, on validation. The constant vector scores zero." + bars
    )
    yield "layers-bags", caption, partial(_by_layer, findings.centred, "Centred cosine")
    caption = "Each model less its control, on test, with 95% intervals. Left of zero is a gain."
    yield "differences", caption, partial(_differences, findings)

    curves = {curve["name"]: curve for curve in findings.runs[0]["curves"]}
    scratch = [curves[name] for name in ("base", "A-scratch") if name in curves]
    tuned = [curve for curve in curves.values() if curve["kind"] == "model" and curve not in scratch]
    layers = findings.words.layers()
    words = [
        curves[name] for layer in layers if (name := f"{layer} +{findings.words.distances[0]}") in curves
    ]
    bags = [
        curves[name] for layer in layers if (name := f"{layer} window {findings.bags.distances[0]}") in curves
    ]
    for name, chosen, unit, caption in [
        ("base", scratch, "Loss (nats)", "Training from scratch: validation, and training (dotted)."),
        ("tuned", tuned, "Loss (nats)", "Table 3's chosen trials, on validation."),
        ("words", words, "Loss (nats)", "Word probes: the early-stopping text, and training (dotted)."),
        (
            "bags",
            bags,
            "1 − cosine",
            "Mean-embedding probes: the early-stopping text, and training (dotted).",
        ),
    ]:
        if chosen:
            yield f"curves-{name}", caption, partial(_curves, chosen, unit, name != "tuned")


def _by_layer(scores: Scores, unit: str, axes: Axes) -> None:
    sources = [name for name in ("embedding", *scores.layers()) if name in scores]
    for index, distance in enumerate(scores.distances):
        shift = 0.05 * (index - (len(scores.distances) - 1) / 2)  # so that the bars do not hide each other
        means = [scores.mean(source, distance, "valid") for source in sources]
        errors = [each.over_seeds[1] - each.value if each.over_seeds else 0 for each in means]
        label = f"word +{distance}" if scores.perplexity else f"window {distance}"
        places = [place + shift for place in range(len(sources))]
        axes.errorbar(places, [each.value for each in means], errors, marker="o", markersize=4, label=label)
    baseline = scores.mean("unigram", scores.distances[0], "valid").value if scores.perplexity else 0
    axes.axhline(baseline, color="#777777", linestyle="--", linewidth=1)
    axes.set_xticks(range(len(sources)), sources)
    axes.set(xlabel="What the probe reads", ylabel=unit)
    axes.margins(0.1)
    _legend(axes)


def _differences(findings: Findings, axes: Axes) -> None:
    pairs = findings.model_pairs()
    for row, (model, control) in enumerate(pairs):
        difference = findings.models.difference(model, control, 0, "test")
        low, high = difference.interval or (difference.value, difference.value)
        colour = COLOURS[2] if high < 0 else COLOURS[1] if low > 0 else "#777777"
        axes.plot([low, high], [row, row], "-", difference.value, row, "o", color=colour, markersize=4)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(pairs)), [f"{model} − {control}" for model, control in pairs], fontsize=8.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel="Difference in perplexity")
    axes.invert_yaxis()


def _curves(curves: list[Curve], unit: str, with_training: bool, axes: Axes) -> None:
    for curve in curves:
        (line,) = axes.plot(curve["steps"], curve["held_out"], marker=".", label=curve["name"])
        if with_training:
            axes.plot(curve["steps"], curve["train"], ":", color=line.get_color())
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.ticklabel_format(useOffset=False)
    axes.set(xlabel="Step", ylabel=unit)
    _legend(axes)


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


def _to_svg(draw: Callable[[Axes], None]) -> str:
    figure, text = Figure(figsize=(4.6, 3.3), layout="tight"), io.StringIO()
    draw(figure.add_subplot())
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
