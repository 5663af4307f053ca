"""Statements that an interval can bear out, and the verdict that several of them give."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from prescient_fast.report.cells import Number
from prescient_fast.report.findings import Scores
from prescient_fast.study.statistics import Estimate

# A claim is the conclusion itself; a condition rules out another explanation; an aside decides nothing.
Role = Literal["claim", "condition", "aside"]
Outcome = Literal["holds", "fails", "open"]
Verdict = Literal["supported", "contradicted", "undecided"]


class Check(NamedTuple):
    statement: str
    role: Role
    estimate: Estimate
    unit: str
    side: Literal["below", "above"]  # of the threshold, where the whole interval must lie
    threshold: float = 0.0
    compared: tuple[float, ...] = ()  # the two scores, if the estimate is their difference

    @property
    def outcome(self) -> Outcome:
        if self.estimate.interval is None:
            return "open"
        sign = 1 if self.side == "above" else -1
        margins = [sign * (end - self.threshold) for end in self.estimate.interval]
        if all(margin > 0 for margin in margins):
            return "holds"
        return "fails" if all(margin <= 0 for margin in margins) else "open"

    @property
    def number(self) -> Number:
        return Number(self.estimate.value, self.unit, self.estimate.interval, signed=bool(self.compared))

    @property
    def scores(self) -> str:
        return " against ".join(Number(score, self.unit).figure for score in self.compared)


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

    @property
    def reason(self) -> str:
        """The check that weighs most in the verdict, in a sentence."""
        if not any(check.role == "claim" for check in self.checks):
            return "This model allows no test of it."
        deciding = [check for check in self.checks if check.role != "aside"]
        check = min(deciding, key=lambda check: ("fails", "open", "holds").index(check.outcome))
        lead = {"holds": "It holds that", "fails": "It is false that", "open": "It is open whether"}
        figures = f"{check.scores}, a difference of {check.number}" if check.compared else check.number
        return f"{lead[check.outcome]} {check.statement}: {figures}."


def beats(scores: Scores, names: Iterable[str], controls: Iterable[str], n: int, role: Role) -> list[Check]:
    """The best of `names` against the best of `controls`, if both were run."""
    name, control = scores.best(names, n), scores.best(controls, n)
    if name is None or control is None:
        return []
    where = f" at word +{n}" if scores.perplexity else f" on a window of {n}"
    check = Check(
        f"{name} beats {control}{where if n else ''}",
        role,
        scores.difference(name, control, n, "test"),
        scores.unit,
        side="below" if scores.perplexity else "above",
        compared=tuple(scores.mean(each, n, "test").value for each in (name, control)),
    )
    return [check]
