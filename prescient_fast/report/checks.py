"""Statements that an interval can bear out, and the verdict that several of them give."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from prescient_fast.report.findings import Scores
from prescient_fast.report.table import Number
from prescient_fast.study.intervals import Estimate

# The least effect that matters: of the control's perplexity, of a cosine, or of a share of tokens.
MARGIN = 0.005  # a third of the poster's point in 66.6

# A claim is the conclusion itself. A condition rules out another explanation. A prerequisite shows that
# the run could have found an effect at all. An extra is shown, and does not count.
Role = Literal["claim", "condition", "prerequisite", "extra"]


class Check(NamedTuple):
    statement: str
    role: Role
    estimate: Estimate
    unit: str
    threshold: float
    side: Literal["below", "above"]  # of the threshold, where the whole interval must lie
    control: float | None = None  # its score, if the estimate is a difference from it

    @property
    def outcome(self) -> Literal["holds", "fails", "open"]:
        if self.estimate.interval is None:
            return "open"
        sign = 1 if self.side == "above" else -1
        beyond = [sign * (end - self.threshold) > 0 for end in self.estimate.interval]
        return "holds" if all(beyond) else "open" if any(beyond) else "fails"

    @property
    def finding(self) -> str:
        """What a difference from a control amounts to."""
        if self.estimate.interval is None:
            return "undecided"
        low, high = sorted(end / self.threshold for end in self.estimate.interval)  # in margins of gain
        if low >= -1 and high <= 1:
            return "too small to matter"
        if low <= 0 <= high:
            return "undecided"
        return ("gain" if low > 0 else "loss") + ("" if low > 1 or high < -1 else ", perhaps too small")

    @property
    def number(self) -> Number:
        return Number.of(self.estimate, self.unit, signed=self.control is not None)

    @property
    def scores(self) -> str:
        if self.control is None:
            return ""
        ours, theirs = (Number(self.control + gap, self.unit) for gap in (self.estimate.value, 0))
        return "" if ours.figure == "diverged" else f"{ours} against {theirs}"

    @property
    def sentence(self) -> str:
        lead = {"holds": "It holds that", "fails": "It is false that", "open": "It is open whether"}[
            self.outcome
        ]
        if self.control is None:
            return f"{lead} {self.statement}: {self.number}."
        enough = "" if self.finding in ("gain", "loss") else " by enough to matter"
        return f"{lead} {self.statement}{enough}: {self.scores}, a difference of {self.number}."


class Conclusion(NamedTuple):
    statement: str
    checks: list[Check]
    needs_every_claim: bool = False  # one that fails contradicts it, though others hold
    labels: tuple[str, str, str] = (
        "supported",
        "contradicted",
        "undecided",
    )  # the last: its claims alone hold
    doubt: str = ""  # what it means if its claims alone hold
    unchecked: str = ""  # a decisive control that was not run

    @property
    def verdict(self) -> str:
        claims = self._outcomes("claim")
        if self._outcomes("prerequisite") <= {"holds"}:
            if claims == {"holds"}:
                ruled_out = self._outcomes("condition") <= {"holds"} and not self.unchecked
                return self.labels[0 if ruled_out else 2]
            if "fails" in claims and (self.needs_every_claim or "holds" not in claims):
                return self.labels[1]
        return "undecided"

    @property
    def reason(self) -> str:
        """The check that weighs most in the verdict, in a sentence."""
        if not self._outcomes("claim"):
            return "This run allows no test of it."
        checks = [check for check in self.checks if check.role != "extra"]
        checks = [c for c in checks if c.role == "prerequisite" and c.outcome != "holds"] or checks
        check = min(checks, key=lambda check: ("fails", "open", "holds").index(check.outcome))
        doubt = self.doubt if self.verdict == self.labels[2] else ""
        if check.outcome == "holds" and self.unchecked:
            return f"{doubt}Its decisive control, {self.unchecked}, was not run."
        if check.estimate.obstacle:
            return f"{doubt}The run cannot tell, because {check.estimate.obstacle}."
        unable = check.role == "prerequisite" and check.outcome != "holds"
        return ("The run is too small to tell. " if unable else doubt) + check.sentence

    def _outcomes(self, role: Role) -> set[str]:
        return {check.outcome for check in self.checks if check.role == role}


def beats(scores: Scores, names: Iterable[str], controls: Iterable[str], n: int, role: Role) -> list[Check]:
    """The best of `names` against the best of `controls`, on test. There is no check unless both were run."""
    name, control = scores.best(names, n), scores.best(controls, n)
    if name is None or control is None:
        return []
    where = "" if not n else f" at word +{n}" if scores.perplexity else f" on a window of {n}"
    estimate, level = scores.compare(name, control, n, "test")
    statement = f"{name} beats {control}{where}"
    if scores.perplexity:
        return [Check(statement, role, estimate, scores.unit, -MARGIN * level, "below", level)]
    return [Check(statement, role, estimate, scores.unit, MARGIN, "above", level)]
