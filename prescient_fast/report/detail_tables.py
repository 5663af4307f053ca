"""Tables of each conclusion's evidence, of word classes, and of tuning."""

from statistics import fmean

from prescient_fast.report.cells import Cell, Column, Number, Table
from prescient_fast.report.checks import Conclusion
from prescient_fast.report.findings import EMBEDDINGS, Findings
from prescient_fast.study.word_classes import CLASSES, CONTEXTS

ACCURACIES = {"same_class": ("classes", "is of the right class"), "correct": ("words", "is the very word")}
FEWEST_TOKENS = 20  # behind a share that is worth showing


def evidence(number: int, conclusion: Conclusion) -> Table:
    rows: list[list[Cell]] = []
    for check in conclusion.checks:
        needed = f"{check.side} {Number(check.threshold, check.unit).figure if check.threshold else 0}"
        rows.append([check.statement, check.role, check.scores, check.number, needed, check.outcome])
    columns = [Column(label) for label in ("Check", "Role", "Scores", "Estimate", "Must be", "Outcome")]
    return Table(f"conclusion-{number}", f"{conclusion.statement}: {conclusion.verdict}", columns, rows)


def accuracy(findings: Findings, n: int, kind: str) -> Table:
    words = findings.words
    rivals = (words.layers(), ["unigram"], EMBEDDINGS, words.layers("-untrained"))
    sources = [*filter(None, (words.best(names, n) for names in rivals)), "sampled"]
    sources = [source for source in sources if (source, n, "all") in findings.classes]
    rows = []
    for group in ("all", *CLASSES, *CONTEXTS):
        counts = [findings.count(source, n, group) for source in sources]
        if counts and counts[0] >= FEWEST_TOKENS:
            row: list[Cell] = [group, Number(counts[0], "count")]
            for source, count in zip(sources, counts, strict=True):
                shares = findings.accuracy(source, n, group, kind)
                row.append(Number(fmean(shares), "share") if count >= FEWEST_TOKENS else "")
            rows.append(row)
    name, ending = ACCURACIES[kind]
    note = (
        "Validation; the best source of each kind. Classes go by spelling and by model-labelled English word "
        f"lists. Sampled covers fewer positions, and a share of under {FEWEST_TOKENS} tokens is left out."
    )
    columns = [Column("The word is"), Column("Tokens"), *map(Column, sources)]
    return Table(
        f"accuracy-{name}-{n}", f"How often the first choice for word +{n} {ending}", columns, rows, note
    )


def tuning(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for model in findings.models.names:
        for run, row in zip(findings.runs, findings.models.rows[model, 0], strict=True):
            if trials := row["trials"]:
                chosen = [f"{trials[0][key]:g}" for key in ("rate", "mix", "future_weight", "steps")]
                rows.append([model, str(run["seed"]), str(len(trials)), *chosen])
    labels = ("Model", "Seed", "Trials", "Rate", "Training text mixed in", "Future loss weight", "Steps")
    return Table("tuning", "The settings that validation chose", [Column(label) for label in labels], rows)
