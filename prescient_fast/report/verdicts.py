"""The poster's four conclusions, judged on test from the intervals. Sources are chosen on validation."""

from collections.abc import Iterator
from statistics import fmean

from prescient_fast.report import poster
from prescient_fast.report.checks import Check, Conclusion, Role, beats
from prescient_fast.report.findings import EMBEDDINGS, Findings
from prescient_fast.study.results import B_CONTROLS
from prescient_fast.study.statistics import share, share_difference
from prescient_fast.study.word_classes import CONTEXTS

SMALLEST_GAIN = 0.005  # of the control's perplexity: a third of the poster's point in 66.6
SELDOM = 0.2  # of first choices


def judge(findings: Findings) -> list[Conclusion]:
    tests = (
        _syntactic_plan(findings),
        _beyond_embeddings(findings),
        _earlier_layer(findings),
        _gain(findings),
    )
    return list(map(Conclusion, poster.CONCLUSIONS, map(list, tests)))


def _syntactic_plan(findings: Findings) -> Iterator[Check]:
    words, layers, nearest = findings.words, findings.words.layers(), findings.words.distances[0]
    for n in words.distances:
        yield from beats(words, layers, ["unigram"], n, "claim")
    yield from _finds_class(findings, "all", "claim")
    yield from beats(words, layers, words.layers("-untrained"), nearest, "condition")
    for context in CONTEXTS:
        yield from _finds_class(findings, context, "aside")
    yield from beats(findings.sampled, layers, ["sampled"], nearest, "aside")


def _finds_class(findings: Findings, group: str, role: Role) -> Iterator[Check]:
    """The best layer's first choices against those of whichever control does best on this group."""
    words, n = findings.words, findings.words.distances[0]
    layer = words.best(words.layers(), n) or ""
    if not (ours := findings.accuracy(layer, n, group)):
        return
    sources = ["unigram", *EMBEDDINGS, *words.layers("-untrained")]
    controls = {source: shares for source in sources if (shares := findings.accuracy(source, n, group))}
    control = max(controls, key=lambda source: fmean(controls[source]))
    estimate = share_difference(ours, controls[control], findings.count(layer, n, group))
    statement = f"{layer} beats {control} on the class of word +{n}" + ("" if group == "all" else f" {group}")
    yield Check(statement, role, estimate, "share", "above", compared=(fmean(ours), fmean(controls[control])))


def _beyond_embeddings(findings: Findings) -> Iterator[Check]:
    words, bags = findings.words, findings.bags
    for scores in (words, bags):
        for n in scores.distances:
            yield from beats(scores, scores.layers(), EMBEDDINGS, n, "claim")
    yield from beats(words, words.layers(), ["unigram"], words.distances[0], "condition")
    for window in bags.distances:
        yield from beats(bags, bags.layers(), ["constant"], window, "condition")


def _earlier_layer(findings: Findings) -> Iterator[Check]:
    words, nearest = findings.words, findings.words.distances[0]
    layers, projected = words.layers(), words.layers("-projected")
    for n in words.distances:
        yield from beats(words, layers[:-1], layers[-1:], n, "claim")
    yield from beats(words, projected[:-1], projected[-1:], nearest, "condition")
    yield from beats(words, layers[:-1], ["unigram"], nearest, "condition")


def _gain(findings: Findings) -> Iterator[Check]:
    words, models = findings.words, findings.models
    (check,) = beats(models, ["B"], B_CONTROLS[:1], 0, "claim")
    statement = f"{check.statement} by {SMALLEST_GAIN:.1%} or more"
    yield check._replace(statement=statement, threshold=-SMALLEST_GAIN * check.compared[1])
    for control in (*B_CONTROLS[1:], "base"):
        yield from beats(models, ["B"], [control], 0, "condition")
    changed = share(findings.changed("B", "test"), findings.corpus["tokens"]["test"])
    yield Check("B seldom changes the base's first choice", "condition", changed, "share", "below", SELDOM)
    yield from beats(words, words.layers(), ["unigram"], words.distances[0], "condition")
    yield from beats(models, ["A"], ["fine-tuned"], 0, "aside")
