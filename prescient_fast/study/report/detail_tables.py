"""Tables of evidence, examples, word classes, generated text and tuning."""

from prescient_fast.study.degeneration import MEASURES
from prescient_fast.study.report.cells import Cell, Column, Guesses, Number, Table
from prescient_fast.study.report.findings import EMBEDDINGS, Findings
from prescient_fast.study.report.verdicts import Conclusion
from prescient_fast.study.statistics import mean
from prescient_fast.study.word_classes import CLASSES, CONTEXTS

CONTEXT_WORDS = 12
EXAMPLE_TITLES = {
    "poster": "The poster's contexts",
    "changed": "Contexts where the future module changes B most",
}


def evidence(number: int, conclusion: Conclusion) -> Table:
    rows: list[list[Cell]] = []
    for check in conclusion.checks:
        estimate = Number(check.estimate.value, check.unit, check.estimate.interval, signed=True)
        threshold = Number(check.threshold, check.unit).figure if check.threshold else "0"
        rows.append([check.statement, check.role, estimate, f"{check.side} {threshold}", check.outcome])
    columns = [Column(label) for label in ("Check", "Role", "Estimate", "Must be", "Outcome")]
    return Table(f"conclusion-{number}", f"{conclusion.statement}: {conclusion.verdict}", columns, rows)


def examples(findings: Findings) -> list[Table]:
    """From the first seed. One table for each reason that a context was chosen."""
    tables = []
    for reason, title in EXAMPLE_TITLES.items():
        if not (
            chosen := [example for example in findings.runs[0]["examples"] if example["reason"] == reason]
        ):
            continue
        models, rows = list(chosen[0]["next_word"]), []
        for example in chosen:
            actual = example["actual"]
            row: list[Cell] = [" ".join(example["context"][-CONTEXT_WORDS:]), " ".join(actual)]
            row += [Guesses(example["next_word"][model], actual[0]) for model in models]
            rows.append([*row, Guesses(example["future"], actual[-1])])
        columns = [Column("Context"), Column("What came"), *(Column(model, "Next word") for model in models)]
        tables.append(Table(f"examples-{reason}", title, [*columns, Column("probe", "Word +1")], rows))
    return tables


def word_classes(findings: Findings, n: int) -> Table:
    words = findings.words
    rivals = (words.layers(), ["unigram"], EMBEDDINGS, words.layers("-untrained"))
    sources = [*filter(None, (words.best(names, n) for names in rivals)), "sampled"]
    sources = [source for source in sources if (source, n, "all") in findings.classes]
    kinds = {"same_class": "Right class", "correct": "Right word"}
    rows = []
    for group in ("all", *CLASSES, *CONTEXTS):
        if sources and (counted := findings.classes.get((sources[0], n, group))):
            row: list[Cell] = [group, Number(counted[0]["count"], "count")]
            for shares in (findings.accuracy(source, n, group, kind) for kind in kinds for source in sources):
                row.append(Number(mean(shares).value, "share") if shares else "")
            rows.append(row)
    columns = [Column(source, heading) for heading in kinds.values() for source in sources]
    note = (
        "Validation; the best source of each kind. Classes go by spelling and by model-labelled English word "
        "lists. Sampled covers fewer positions."
    )
    title = f"How often the first choice for word +{n} is right"
    return Table(f"word-classes-{n}", title, [Column("The word is"), Column("Tokens"), *columns], rows, note)


def generation(findings: Findings) -> Table:
    rows = []
    for same_row in zip(*(run["generation"] for run in findings.runs), strict=True):
        first = same_row[0]
        row: list[Cell] = (
            ["true text", ""] if first["model"] == "text" else [first["model"], first["decoding"]]
        )
        for name in MEASURES:
            measured = mean([seed["measures"][name] for seed in same_row])
            row.append(Number(measured.value, "length" if name == "length" else "share", measured.over_seeds))
        rows.append(row)
    columns = [Column("Model"), Column("Decoding"), *map(Column, MEASURES.values())]
    note = "Continuations of validation prompts, all of one length. Nearer to the true text is better."
    return Table("generation", "Repetition, length and variety of generated text", columns, rows, note)


def samples(findings: Findings) -> Table:
    """What each model of the first seed made of the first prompt."""
    generated = [row for row in findings.runs[0]["generation"] if row["samples"]]
    rows: list[list[Cell]] = [[row["model"], row["decoding"], row["samples"][0][1]] for row in generated]
    note = f"The prompt: {generated[0]['samples'][0][0]}" if generated else ""
    columns = [Column("Model"), Column("Decoding"), Column("Continuation")]
    return Table("samples", "One prompt, continued", columns, rows, note)


def tuning(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for model in findings.models.names:
        for run, row in zip(findings.runs, findings.models.rows[model, 0], strict=True):
            if trials := row["trials"]:
                chosen = [f"{trials[0][key]:g}" for key in ("rate", "mix", "future_weight", "steps")]
                rows.append([model, str(run["seed"]), str(len(trials)), *chosen])
    labels = ("Model", "Seed", "Trials", "Rate", "Training text mixed in", "Future loss weight", "Steps")
    return Table("tuning", "The settings that validation chose", [Column(label) for label in labels], rows)
