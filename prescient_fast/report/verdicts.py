"""The poster's four conclusions, and one question more. Sources are chosen on validation, judged on test."""

from statistics import fmean
from typing import Any

from prescient_fast.report.checks import MARGIN, Check, Conclusion, Role, beats
from prescient_fast.report.findings import EMBEDDINGS, Findings
from prescient_fast.study.intervals import DIVERGED, DIVERGED_ABOVE, Estimate, share
from prescient_fast.study.results import B_CONTROLS

SELDOM = 0.2  # of first choices
MATCHED = 0.05  # how far apart the perplexities of `myopic` and `matched` may be
CONTEXTS = ("after a number", "inside a list")


def judge(findings: Findings) -> list[Conclusion]:
    """A run without Table 3 has the first three only, and one without a myopic model has no fifth."""
    conclusions = [_syntactic_plan(findings), _beyond_embeddings(findings), _earlier_layer(findings)]
    if "B" in findings.models:
        conclusions.append(_gain(findings))
    if "myopic" in findings.models:
        conclusions.append(_pre_caching(findings))
    if "base" in findings.models and (base := findings.models.mean("base", 0, "test")).obstacle == DIVERGED:
        for conclusion in conclusions:
            conclusion.checks.insert(
                0, Check("the base has a score", "prerequisite", base, "perplexity", DIVERGED_ABOVE, "below")
            )
    return conclusions


def _syntactic_plan(findings: Findings) -> Conclusion:
    words, layers, nearest = findings.words, findings.layers(), findings.nearest
    checks = [check for n in words.distances for check in beats(words, layers, ["unigram"], n, "claim")]
    checks += _finds_class(findings, "all", "claim")
    checks += beats(words, layers, findings.layers("-untrained"), nearest, "condition")
    checks += (sampled := beats(findings.sampled, layers, ["sampled"], nearest, "condition"))
    checks += beats(words, [*layers, *EMBEDDINGS], ["unigram"], nearest, "prerequisite")
    checks += [check for context in CONTEXTS for check in _finds_class(findings, context, "extra")]
    statement = "States hold a rough syntactic plan for the next few words"
    return Conclusion(statement, checks, unchecked="" if sampled else "the model's own sampled forecast")


def _finds_class(findings: Findings, group: str, role: Role) -> list[Check]:
    """The best layer's first choices against those of whichever control does best on this group."""
    classes, n = findings.classes, findings.nearest
    layer = findings.words.best(findings.layers(), n)
    sources = [layer, "unigram", *EMBEDDINGS, *findings.layers("-untrained")]
    keys = [
        key for s in sources if (key := (s, n, group)) in classes.rows and classes.saved(*key)[0]["count"]
    ]
    if len(keys) < 2 or keys[0][0] != layer:
        return []

    def accuracy(rows: list[Any]) -> float:
        return fmean(row["same_class"] / row["count"] for row in rows)

    control = max(keys[1:], key=lambda key: accuracy(classes.saved(*key)))
    ours, theirs = (list(map(accuracy, side)) for side in classes.trainings(keys[0], control))
    estimate = share(ours, classes.saved(*control)[0]["count"], theirs)
    statement = f"{layer} beats {control[0]} on the class of word +{n}" + f" {group}" * (group != "all")
    return [Check(statement, role, estimate, "share", MARGIN, "above", fmean(theirs))]


def _beyond_embeddings(findings: Findings) -> Conclusion:
    words, bags, layers = findings.words, findings.bags, findings.layers()
    checks = [c for s in (words, bags) for n in s.distances for c in beats(s, layers, EMBEDDINGS, n, "claim")]
    checks += [check for n in bags.distances for check in beats(bags, layers, ["constant"], n, "condition")]
    checks += beats(words, [*layers, *EMBEDDINGS], ["unigram"], findings.nearest, "prerequisite")
    return Conclusion("States hold more of the future than the input embeddings do", checks)


def _earlier_layer(findings: Findings) -> Conclusion:
    words, layers, projected = findings.words, findings.layers(), findings.layers("-projected")
    checks = [check for n in words.distances for check in beats(words, layers[:-1], layers[-1:], n, "claim")]
    checks += beats(words, projected[:-1], projected[-1:], findings.nearest, "condition")
    checks += beats(words, layers, ["unigram"], findings.nearest, "prerequisite")
    return Conclusion("The plan sits in an earlier layer than the next word", checks)


def _gain(findings: Findings) -> Conclusion:
    models, checks = findings.models, []
    for control in B_CONTROLS:
        checks += beats(models, ["B"], [control], 0, "claim" if control in B_CONTROLS[:2] else "condition")
    shares = [fmean(row["changed"]["test"] for row in rows) for rows in models.trainings(("B", 0))[0]]
    changed = share(shares, findings.corpus["tokens"]["test"])
    checks.append(
        Check("B seldom changes the base's first choice", "condition", changed, "share", SELDOM, "below")
    )
    if models.best(["B", *B_CONTROLS], 0) != "B":
        checks += beats(models, ["B"], ["base"], 0, "condition")
    checks += beats(models, ["B", *B_CONTROLS], ["base"], 0, "prerequisite")  # the tuning did something
    checks += beats(findings.words, findings.layers(), ["unigram"], findings.nearest, "prerequisite")
    checks += beats(models, ["A"], ["fine-tuned"], 0, "extra")
    statement = "Feeding the plan in gains about a point, and seldom changes the chosen word"
    unchecked = "" if "B-no-future" in models else "B-no-future"
    return Conclusion(statement, checks, needs_every_claim=True, unchecked=unchecked)


def _pre_caching(findings: Findings) -> Conclusion:
    """Wu, Morris and Levine (2024). A myopic LSTM also remembers less, hence probes at equal perplexity."""
    models, words, n = findings.models, findings.words, findings.nearest
    probes = beats(words, findings.layers("-matched"), findings.layers("-myopic"), n, "condition")
    if probes and "matched" in models:
        ratio = models.mean("matched", 0, "valid").value / models.mean("myopic", 0, "valid").value
        if not abs(ratio - 1) <= MATCHED:
            obstacle = f"the perplexities of matched and myopic are over {MATCHED:.0%} apart"
            probes = [probes[0]._replace(estimate=Estimate(probes[0].estimate.value, obstacle=obstacle))]
    checks = beats(models, ["base"], ["myopic"], 0, "claim")
    checks += beats(words, findings.layers(), findings.layers("-myopic"), n, "claim") + probes
    checks += beats(words, findings.layers(), ["unigram"], n, "prerequisite")
    return Conclusion(
        "Does the model compute for later words (pre-caching), or only leave traces of them (breadcrumbs)?",
        checks,
        needs_every_claim=True,
        labels=("pre-caching", "breadcrumbs", "myopia gap"),
        doubt="The myopic model falls behind, but perhaps only because it remembers less. ",
        unchecked="" if probes else "a probe on the matched model",
    )
