"""The poster's three tables, and their controls."""

from collections.abc import Iterator

from prescient_fast.report.checks import MARGIN, beats
from prescient_fast.report.findings import Findings, Scores
from prescient_fast.report.table import Cell, Number, Table
from prescient_fast.study.intervals import mean
from prescient_fast.study.results import SPLITS

BASELINES = ("weighted-embedding", "unigram", "constant")
# What the poster reports, on WikiText-2.
POSTER_WORDS = {1: 243.67, 2: 418.58, 3: 529.24}
POSTER_BAGS = {1: 0.251, 3: 0.516, 10: 0.712}
POSTER_MODELS = {"base": 71.73, "fine-tuned": 69.51, "A": 69.25, "B-random": 66.6, "B": 65.6}


def probe_tables(findings: Findings) -> Iterator[Table]:
    words, bags, main = findings.words, findings.bags, [*findings.layers(), *BASELINES]

    def by_source(
        name: str, title: str, scores: Scores, sources: list[str], note: str, poster: dict | None = None
    ) -> Table:
        heading = "Word +{}\n{}" if scores.perplexity else "Window {}\n{}"
        columns = [heading.format(n, split) for n in scores.distances for split in SPLITS]
        rows = [
            [source, *(cell for n in scores.distances for cell in _cells(scores, source, n, sources))]
            for source in sources
            if source in scores
        ]
        if rows and poster and findings.corpus["is_wikitext_2"]:
            cells = (Number(poster[n], scores.unit) if n in poster else "" for n in scores.distances)
            rows.append(["poster", *(cell for figure in cells for cell in (figure, ""))])
            note += " The poster names no split; its figures stand under validation, the harder one."
        return Table(name, title, ["Source", *columns], rows, note)

    note = "Word +1 is the word after the next. Lower is better."
    yield by_source("table-1", "Table 1. Perplexity of later words", words, main, note, POSTER_WORDS)
    rest = [name for name in words.names if name not in main]
    yield by_source("table-1-controls", "Table 1's controls", words, rest, "")
    note = "All rows are scored on one subset of positions. Few samples make sampled's perplexity too high."
    sources = ["sampled", *findings.layers(), "unigram"]
    yield by_source("sampled", "Probes beside the model's own forecast", findings.sampled, sources, note)

    title = "Table 2. Cosine with the mean embedding of the next words"
    note = "Higher is better, but a cosine says little until it passes the constant vector's."
    yield by_source("table-2", title, bags, main, note, POSTER_BAGS)
    rest = [name for name in bags.names if name not in main]
    yield by_source("table-2-controls", "Table 2's controls", bags, rest, "")
    note = "The mean direction is removed from both sides, so the constant vector scores zero."
    yield by_source("table-2-centred", "Table 2 after centring", findings.centred, main + rest, note)


def model_tables(findings: Findings) -> Iterator[Table]:
    if findings.models.names:
        yield _language_models(findings)
        yield _differences(findings)


def _language_models(findings: Findings) -> Table:
    scores, beside_poster = findings.models, findings.corpus["is_wikitext_2"]
    columns = [f"Perplexity\n{split}" for split in (*SPLITS, *["poster"] * beside_poster)]
    columns += [f"Choice changed\n{split}" for split in SPLITS]
    note = f"The future text is {findings.future_text}."
    note += " The poster's was 2 million tokens of WikiText-103." * beside_poster
    note += " A choice is changed where the likeliest word is not the base model's."
    rows = []
    for model in scores.names:
        row, saved = [model, *_cells(scores, model, 0, scores.names)], scores.saved(model, 0)
        if beside_poster:
            row.append(Number(POSTER_MODELS[model], "perplexity") if model in POSTER_MODELS else "")
        for split in SPLITS:
            changed = mean([each["changed"][split] for each in saved])
            row.append("" if model == "base" or "diverged" in map(str, row) else Number.of(changed, "share"))
        rows.append(row)
        if description := saved[0].get("description"):
            note += f" {model}: {description.removesuffix('.')}."
    return Table("table-3", "Table 3. Perplexity of the next word", ["Model", *columns], rows, note)


def _differences(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    obstacles = {}
    for model, control in findings.model_pairs():
        valid, _ = findings.models.compare(model, control, 0, "valid")
        (check,) = beats(findings.models, [model], [control], 0, "extra")
        rows.append(
            [model, control, Number.of(valid, "perplexity", signed=True), check.number, check.finding]
        )
        obstacles[check.estimate.obstacle] = 0
    note = "Below zero, the model beats its control. The finding is on test, where under"
    note += f" {MARGIN:.1%} of the control's perplexity is too small to matter."
    if any(run.get("repeats") for run in findings.runs):
        note += " These are means over repeated trainings, and Table 3 shows the one that was saved."
    note += "".join(f" An interval is missing where {obstacle}." for obstacle in obstacles if obstacle)
    columns = ["Model", "Control", *(f"Difference\n{split}" for split in SPLITS), "Finding"]
    return Table("differences", "Table 3's models less their controls", columns, rows, note)


def _cells(scores: Scores, name: str, distance: int, rivals: list[str]) -> list[Cell]:
    """A cell for each split. The validation figure is marked if it is the best of `rivals`."""
    if (name, distance) not in scores.rows:
        return ["", ""]
    best = scores.best(rivals, distance) == name
    return [Number.of(scores.mean(name, distance, s), scores.unit, best and s == "valid") for s in SPLITS]
