"""Tables of what the models say: examples, and generated text."""

from collections.abc import Iterator
from math import isfinite

from prescient_fast.report.findings import Findings
from prescient_fast.report.table import Cell, Guesses, Number, Table
from prescient_fast.study.intervals import mean
from prescient_fast.study.results import Example, Guess

CONTEXT_WORDS = 12
EXAMPLE_TITLES = {
    "poster": "The poster's contexts",
    "changed": "Contexts where the future module changes B most",
}
MEASURES = {
    "repeated_4grams": "Repeated 4-grams",
    "length": "Tokens before <eos>",
    "distinct_1": "Distinct words",
    "distinct_2": "Distinct 2-grams",
    "distinct_3": "Distinct 3-grams",
}


def examples(findings: Findings) -> Iterator[Table]:
    """From the first seed. One table for each reason that a context was chosen."""
    for reason, title in EXAMPLE_TITLES.items():
        if chosen := [each for each in findings.runs[0].get("examples", ()) if each["reason"] == reason]:
            models = [f"Next word\n{model}" for model in chosen[0]["next_word"]]
            columns = ["Context", "What came", *models, "Word +1\nprobe"]
            yield Table(f"examples-{reason}", title, columns, list(map(_example_row, chosen)))


def generation(findings: Findings) -> Iterator[Table]:
    found: dict[tuple[str, str], list[dict[str, float]]] = {}
    for decoding in ("text", "greedy", "sampled"):
        for row in (row for run in findings.runs for row in run.get("generation", ())):
            if row["decoding"] == decoding:
                found.setdefault((row["model"], decoding), []).append(row["measures"])
    found = {key: seeds for key, seeds in found.items() if len(seeds) == len(findings.runs)}

    rows = [[*(("true text", "") if "text" in key else key), *_means(seeds)] for key, seeds in found.items()]
    title = "Repetition, length and variety of generated text"
    note = "Continuations of validation prompts, all of one length. Nearer to the true text is better."
    yield Table("generation", title, ["Model", "Decoding", *MEASURES.values()], rows, note)

    rows = []
    for decoding in ("greedy", "sampled"):
        for model, control in findings.model_pairs():
            if (model, decoding) in found and (control, decoding) in found:
                pairs = zip(found[model, decoding], found[control, decoding], strict=True)
                differences = [
                    {name: ours[name] - theirs[name] for name in MEASURES} for ours, theirs in pairs
                ]
                rows.append([f"{model} less {control}", decoding, *_means(differences, signed=True)])
    title = "Each model's measures less its control's"
    note = "Intervals are over seeds, for these prompts. One seed has none, and its differences may be luck."
    yield Table("generation-differences", title, ["Models", "Decoding", *MEASURES.values()], rows, note)

    if shown := [row for row in findings.runs[0].get("generation", ()) if row["samples"]]:
        rows = [[row["model"], row["decoding"], row["samples"][0][1]] for row in shown]
        note = f"The prompt: {shown[0]['samples'][0][0]}"
        yield Table("samples", "One prompt, continued", ["Model", "Decoding", "Continuation"], rows, note)


def _example_row(example: Example) -> list[Cell]:
    actual = example["actual"]
    return [
        " ".join(example["context"][-CONTEXT_WORDS:]),
        " ".join(actual),
        *(_guesses(guesses, actual[0]) for guesses in example["next_word"].values()),
        _guesses(example["future"], actual[-1]),
    ]


def _guesses(guesses: list[Guess], actual: str) -> Cell:
    return Guesses(guesses, actual) if all(isfinite(each["probability"]) for each in guesses) else "diverged"


def _means(seeds: list[dict[str, float]], signed: bool = False) -> list[Cell]:
    units = {name: "length" if name == "length" else "share" for name in MEASURES}
    return [
        Number.of(mean([each[name] for each in seeds]), unit, signed=signed) for name, unit in units.items()
    ]
