"""Tables of what the models say: examples, and generated text."""

from prescient_fast.report.cells import Cell, Column, Guesses, Number, Table
from prescient_fast.report.findings import Findings
from prescient_fast.study.degeneration import MEASURES
from prescient_fast.study.results import Example
from prescient_fast.study.statistics import mean

CONTEXT_WORDS = 12
EXAMPLE_TITLES = {
    "poster": "The poster's contexts",
    "changed": "Contexts where the future module changes B most",
}
DECODINGS = ("greedy", "sampled")


def examples(findings: Findings) -> list[Table]:
    """From the first seed. One table for each reason that a context was chosen."""
    tables = []
    for reason, title in EXAMPLE_TITLES.items():
        chosen = [example for example in findings.runs[0]["examples"] if example["reason"] == reason]
        if chosen:
            models = [Column(model, "Next word") for model in chosen[0]["next_word"]]
            columns = [Column("Context"), Column("What came"), *models, Column("probe", "Word +1")]
            tables.append(Table(f"examples-{reason}", title, columns, list(map(_example_row, chosen))))
    return tables


def _example_row(example: Example) -> list[Cell]:
    actual = example["actual"]
    return [
        " ".join(example["context"][-CONTEXT_WORDS:]),
        " ".join(actual),
        *(Guesses(guesses, actual[0]) for guesses in example["next_word"].values()),
        Guesses(example["future"], actual[-1]),
    ]


def generation(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for decoding, model in sorted(findings.generated, key=lambda key: ("text", *DECODINGS).index(key[0])):
        names = ["true text", ""] if model == "text" else [model, decoding]
        rows.append([*names, *_measures(findings.generated[decoding, model], signed=False)])
    columns = [Column("Model"), Column("Decoding"), *map(Column, MEASURES.values())]
    note = "Continuations of validation prompts, all of one length. Nearer to the true text is better."
    return Table("generation", "Repetition, length and variety of generated text", columns, rows, note)


def generation_differences(findings: Findings) -> Table:
    generated = findings.generated
    rows: list[list[Cell]] = []
    for decoding in DECODINGS:
        for model, control in findings.model_pairs():
            if (decoding, model) in generated and (decoding, control) in generated:
                pairs = zip(generated[decoding, model], generated[decoding, control], strict=True)
                differences = [
                    {name: ours[name] - theirs[name] for name in MEASURES} for ours, theirs in pairs
                ]
                rows.append([f"{model} less {control}", decoding, *_measures(differences, signed=True)])
    columns = [Column("Models"), Column("Decoding"), *map(Column, MEASURES.values())]
    note = "Intervals are over paired seeds. One seed has none, and its differences may be luck."
    return Table("generation-differences", "Each model's measures less its control's", columns, rows, note)


def _measures(seeds: list[dict[str, float]], signed: bool) -> list[Number]:
    means = {name: mean([measures[name] for measures in seeds]) for name in MEASURES}
    return [
        Number(each.value, "length" if name == "length" else "share", each.over_seeds, signed=signed)
        for name, each in means.items()
    ]


def samples(findings: Findings) -> Table:
    """What each model of the first seed made of the first prompt."""
    generated = [row for row in findings.runs[0]["generation"] if row["samples"]]
    rows: list[list[Cell]] = [[row["model"], row["decoding"], row["samples"][0][1]] for row in generated]
    note = f"The prompt: {generated[0]['samples'][0][0]}" if generated else ""
    columns = [Column("Model"), Column("Decoding"), Column("Continuation")]
    return Table("samples", "One prompt, continued", columns, rows, note)
