"""The poster's three tables, and their controls."""

from prescient_fast.report import poster
from prescient_fast.report.cells import Cell, Column, Number, Table
from prescient_fast.report.checks import beats
from prescient_fast.report.findings import Findings, Scores
from prescient_fast.study.results import SPLITS
from prescient_fast.study.statistics import mean

BASELINES = ("weighted-embedding", "unigram", "constant")
FINDINGS = {"holds": "gain", "fails": "loss", "open": "null"}


def future_words(findings: Findings) -> Table:
    scores = findings.words
    figures = poster.FUTURE_WORDS if findings.corpus["is_wikitext_2"] else None
    title = "Table 1. Perplexity of later words"
    return _by_source("table-1", title, scores, _headline(scores), "+1 is the word after the next.", figures)


def future_bags(findings: Findings) -> Table:
    scores = findings.bags
    figures = poster.FUTURE_BAGS if findings.corpus["is_wikitext_2"] else None
    title = "Table 2. Cosine with the mean embedding of the next words"
    note = "A cosine says little until it passes the constant vector's."
    return _by_source("table-2", title, scores, _headline(scores), note, figures)


def language_models(findings: Findings) -> Table:
    scores, beside_poster = findings.models, findings.corpus["is_wikitext_2"]
    columns = [Column("Model"), *(Column(split, "Perplexity") for split in SPLITS)]
    columns += [Column("poster", "Perplexity")] * beside_poster
    columns += [Column(split, "Choice changed") for split in SPLITS]
    rows = []
    for model in scores.names:
        row: list[Cell] = [model, *_scores(scores, model, 0, scores.names)]
        if beside_poster:
            figure = poster.LANGUAGE_MODELS.get(model)
            row.append(Number(figure, "perplexity") if figure else "")
        for changed in (mean(findings.changed(model, split)) for split in SPLITS):
            row.append("" if model == "base" else Number(changed.value, "share", changed.over_seeds))
        rows.append(row)
    corpus = findings.corpus
    note = f"The future text is {corpus['future_text']} ({corpus['tokens']['future']:,} tokens)."
    note += " The poster's was 2 million tokens of WikiText-103." * beside_poster
    note += " A choice is changed where the likeliest word is not the base model's."
    return Table("table-3", "Table 3. Perplexity of the next word", columns, rows, note)


def differences(findings: Findings) -> Table:
    rows = []
    for model, control in findings.model_pairs():
        valid, test = (findings.models.difference(model, control, 0, split) for split in SPLITS)
        numbers = [Number(each.value, "perplexity", each.interval, signed=True) for each in (valid, test)]
        (check,) = beats(findings.models, [model], [control], 0, "aside")
        row: list[Cell] = [model, control, *numbers, FINDINGS[check.outcome] if test.value else "null"]
        rows.append(row)
    columns = [Column("Model"), Column("Control"), *(Column(split, "Difference") for split in SPLITS)]
    note = "Below zero, the model is the better. A null is a 95% interval on test that includes zero."
    title = "Table 3's models less their controls"
    return Table("differences", title, [*columns, Column("Finding")], rows, note)


def word_controls(findings: Findings) -> Table:
    note = (
        "c is a cell state; projected layers all have one width; untrained ones have their initial weights."
    )
    return _by_source(
        "table-1-controls", "Table 1's controls", findings.words, _controls(findings.words), note
    )


def sampled_words(findings: Findings) -> Table:
    scores = findings.sampled
    names = [name for name in ("sampled", *scores.layers(), "unigram") if name in scores]
    note = (
        "Sampled is the base model's own distribution, found by sampling the words between: what follows "
        "from knowing each next word. All rows are scored on the same subset of positions."
    )
    return _by_source("sampled", "Probes beside the base model's own forecast", scores, names, note)


def bag_controls(findings: Findings) -> Table:
    return _by_source("table-2-controls", "Table 2's controls", findings.bags, _controls(findings.bags), "")


def centred_bags(findings: Findings) -> Table:
    names = [*_headline(findings.centred), *_controls(findings.centred)]
    note = "The mean direction is removed from both sides, so the constant vector scores zero."
    return _by_source("table-2-centred", "Table 2 after centring", findings.centred, names, note)


def _headline(scores: Scores) -> list[str]:
    return [*scores.layers(), *(name for name in BASELINES if name in scores)]


def _controls(scores: Scores) -> list[str]:
    return [name for name in scores.names if name not in _headline(scores)]


def _by_source(
    name: str,
    title: str,
    scores: Scores,
    sources: list[str],
    note: str,
    figures: dict[int, float] | None = None,
) -> Table:
    heading = "Word +{}" if scores.perplexity else "Window {}"
    columns = [Column(split, heading.format(n)) for n in scores.distances for split in SPLITS]
    rows: list[list[Cell]] = [
        [source, *(cell for n in scores.distances for cell in _scores(scores, source, n, sources))]
        for source in sources
    ]
    if figures:
        cells = (Number(figures[n], scores.unit) if n in figures else "" for n in scores.distances)
        rows.append(["poster", *(cell for figure in cells for cell in (figure, ""))])
        note += " The poster names no split; its figures stand under validation, the harder one."
    return Table(name, title, [Column("Source"), *columns], rows, note)


def _scores(scores: Scores, name: str, distance: int, rivals: list[str]) -> list[Cell]:
    """A cell for each split. The validation figure is marked if it is the best of `rivals`."""
    best = scores.best(rivals, distance) == name
    means = {split: scores.mean(name, distance, split) for split in SPLITS}
    return [
        Number(each.value, scores.unit, each.over_seeds, best and split == "valid")
        for split, each in means.items()
    ]
