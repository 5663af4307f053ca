"""Tables of each conclusion's evidence, of word classes, of tuning, and of seconds."""

from collections.abc import Iterator
from itertools import product
from statistics import fmean

from prescient_fast.report.checks import Conclusion
from prescient_fast.report.findings import EMBEDDINGS, Findings
from prescient_fast.report.table import Cell, Number, Table

ACCURACIES = {"same_class": ("classes", "is of the right class"), "correct": ("words", "is the very word")}
FEWEST_TOKENS = 20  # behind a share that is worth showing


def evidence(number: int, conclusion: Conclusion) -> Table:
    rows: list[list[Cell]] = []
    for check in conclusion.checks:
        threshold = Number(check.threshold, check.unit, signed=check.number.signed)
        rows.append(
            [
                check.statement,
                check.role,
                check.scores,
                check.number,
                f"{check.side} {threshold}",
                check.outcome,
            ]
        )
    columns = ["Check", "Role", "Scores", "Estimate", "Must be", "Outcome"]
    note = f"Verdict: {conclusion.verdict}. {conclusion.reason}"
    return Table(f"conclusion-{number}", conclusion.statement, columns, rows, note)


def accuracies(findings: Findings) -> Iterator[Table]:
    classes = findings.classes
    note = (
        "Validation; the best source of each kind. Classes go by spelling and by model-labelled English word "
        f"lists. Sampled covers fewer positions, and a share of under {FEWEST_TOKENS} tokens is left out."
    )
    for n, (kind, (name, ending)) in product(findings.words.distances, ACCURACIES.items()):
        rivals = (findings.layers(), ["unigram"], EMBEDDINGS, findings.layers("-untrained"))
        best = [*(findings.words.best(names, n) for names in rivals), "sampled"]
        sources = [source for source in best if source and (source, n, "all") in classes.rows]
        rows: list[list[Cell]] = []
        for group in (key[2] for key in classes.rows if key[:2] == (*sources[:1], n)):
            found = [classes.saved(s, n, group) if (s, n, group) in classes.rows else [] for s in sources]
            counted = [[row for row in seeds if row["count"] >= FEWEST_TOKENS] for seeds in found]
            if counted[0]:
                shares = (
                    Number(fmean(r[kind] / r["count"] for r in s), "share") if s else "" for s in counted
                )
                rows.append([group, Number(counted[0][0]["count"], "count"), *shares])
        title = f"How often the first choice for word +{n} {ending}"
        yield Table(f"accuracy-{name}-{n}", title, ["The word is", "Tokens", *sources], rows, note)


def tuning(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for model in findings.models.names:
        for run, row in zip(findings.runs, findings.models.saved(model, 0), strict=True):
            if trials := row["trials"]:
                chosen = [f"{trials[0][key]:g}" for key in ("rate", "mix", "future_weight", "steps")]
                rows.append([model, str(run["seed"]), str(len(trials)), *chosen])
    columns = ["Model", "Seed", "Trials", "Rate", "Training text mixed in", "Future loss weight", "Steps"]
    note = "Zero steps means that no training beat the model's starting point."
    return Table("tuning", "The settings that validation chose", columns, rows, note)


def seconds(findings: Findings) -> Table:
    runs = {f"Seed {run['seed']}": run["seconds"] for run in findings.runs if run.get("seconds")}
    stages = dict.fromkeys(stage for spent in runs.values() for stage in spent)
    rows: list[list[Cell]] = [
        [stage, *(Number(spent[stage], "seconds") if stage in spent else "" for spent in runs.values())]
        for stage in stages
    ]
    total: list[Cell] = ["in all", *(Number(sum(spent.values()), "seconds") for spent in runs.values())]
    return Table("seconds", "Seconds that each stage took", ["Stage", *runs], rows and [*rows, total])
