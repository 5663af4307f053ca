"""The poster's four conclusions, judged on test from the intervals. Sources are chosen on validation."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from prescient_fast.study.report import poster
from prescient_fast.study.report.findings import EMBEDDINGS, Findings, Scores
from prescient_fast.study.results import B_CONTROLS
from prescient_fast.study.statistics import Estimate, share, share_difference
from prescient_fast.study.word_classes import CONTEXTS

SMALLEST_GAIN = 0.005  # of the control's perplexity: a third of the poster's point in 66.6
SELDOM = 0.2  # of first choices

# A claim is the conclusion itself; a condition rules out another explanation; an aside decides nothing.
Role = Literal["claim", "condition", "aside"]
Unit = Literal["perplexity", "cosine", "share"]
Outcome = Literal["holds", "fails", "open"]
Verdict = Literal["supported", "contradicted", "undecided"]


class Check(NamedTuple):
    statement: str
    role: Role
    estimate: Estimate
    unit: Unit
    side: Literal["below", "above"]  # of the threshold, where the whole interval must lie
    threshold: float = 0.0

    @property
    def outcome(self) -> Outcome:
        if self.estimate.interval is None:
            return "open"
        sign = 1 if self.side == "above" else -1
        margins = [sign * (end - self.threshold) for end in self.estimate.interval]
        if all(margin > 0 for margin in margins):
            return "holds"
        return "fails" if all(margin <= 0 for margin in margins) else "open"


class Conclusion(NamedTuple):
    statement: str
    checks: list[Check]

    @property
    def verdict(self) -> Verdict:
        claims = {check.outcome for check in self.checks if check.role == "claim"}
        conditions = {check.outcome for check in self.checks if check.role == "condition"}
        if claims == {"holds"} and conditions <= {"holds"}:
            return "supported"
        return "contradicted" if "fails" in claims and "holds" not in claims else "undecided"


def judge(findings: Findings) -> list[Conclusion]:
    tests = (_syntactic_plan, _beyond_embeddings, _earlier_layer, _gain_from_plan)
    return [
        Conclusion(text, list(test(findings))) for text, test in zip(poster.CONCLUSIONS, tests, strict=True)
    ]


def beats(
    scores: Scores, names: Iterable[str], controls: Iterable[str], n: int, role: Role
) -> Iterator[Check]:
    """The best of `names` against the best of `controls`, if both were run."""
    name, control = scores.best(names, n), scores.best(controls, n)
    if name and control:
        estimate = scores.difference(name, control, n, "test")
        if scores.perplexity:
            where = f" at word +{n}" if n else ""
            yield Check(f"{name} beats {control}{where}", role, estimate, "perplexity", "below")
        else:
            yield Check(f"{name} beats {control} on a window of {n}", role, estimate, "cosine", "above")


def _syntactic_plan(findings: Findings) -> Iterator[Check]:
    words, layers = findings.words, findings.words.layers()
    nearest = words.distances[0]
    for n in words.distances:
        yield from beats(words, layers, ["unigram"], n, "claim")
    yield from beats(words, layers, words.layers("-untrained"), nearest, "condition")
    best = words.best(layers, nearest) or ""
    for group in ("all", *CONTEXTS):
        ours, theirs = (findings.accuracy(source, nearest, group) for source in (best, "unigram"))
        if ours and theirs:
            count = findings.classes[best, nearest, group][0]["count"]
            where = "" if group == "all" else f" {group}"
            statement = (
                f"{best} finds the class of word +{nearest}{where} more often than unigram (validation)"
            )
            role: Role = "claim" if group == "all" else "aside"
            yield Check(statement, role, share_difference(ours, theirs, count), "share", "above")
    yield from beats(findings.sampled, [best], ["sampled"], nearest, "aside")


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


def _gain_from_plan(findings: Findings) -> Iterator[Check]:
    models = findings.models
    for check in beats(models, ["B"], B_CONTROLS[:1], 0, "claim"):
        gain = SMALLEST_GAIN * models.mean(B_CONTROLS[0], 0, "test").value
        yield check._replace(statement=f"{check.statement} by {SMALLEST_GAIN:.1%} or more", threshold=-gain)
    for control in (*B_CONTROLS[1:], "base"):
        yield from beats(models, ["B"], [control], 0, "condition")
    if "B" in models:
        changed = share(findings.changed("B", "test"), findings.corpus["tokens"]["test"])
        yield Check(
            "B seldom changes the base model's first choice", "condition", changed, "share", "below", SELDOM
        )
    yield from beats(
        findings.words, findings.words.layers(), ["unigram"], findings.words.distances[0], "condition"
    )
    yield from beats(models, ["A"], ["fine-tuned"], 0, "aside")
