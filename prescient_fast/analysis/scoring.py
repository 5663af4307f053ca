"""Surprisal, in bits, for each token, word, region or sentence of a text."""

from collections.abc import Iterator
from pathlib import Path

from prescient_fast.analysis.interventions import Interventions, Units, listed
from prescient_fast.analysis.jobs import job_for
from prescient_fast.analysis.region_plot import RegionPlot, plot_output
from prescient_fast.analysis.running import ModelOrFolder, open_model
from prescient_fast.analysis.stimuli import Names, Stimuli, Text, read_stimuli
from prescient_fast.analysis.surprisal import Scorer
from prescient_fast.analysis.tables import Columns, Table, concatenate, like
from prescient_fast.analysis.totals import TABLES, row_sums
from prescient_fast.errors import UserError


def score(
    model: ModelOrFolder,
    text: Text,
    *,
    column: str | None = None,
    group_by: Names | None = None,
    per: str | None = None,
    continuous: bool = False,
    entropy: bool = False,
    future: bool = False,
    silence: Units | None = None,
    interventions: Interventions = (),
    plot: Path | str | None = None,
    overwrite: bool = False,
    tokenize: str = "auto",
    encoding: str = "utf-8",
    batch_size: int | None = None,
    half: bool = False,
    device: str = "auto",
) -> Table:
    """The table of `prescient score`: a DataFrame if `text` is one, and otherwise a dict of columns.

    `text` is a `Path`, a string, a list of sentences, or a table with the text in its `column`. Rows that
    agree in the columns `group_by` are read as one text. The result has a row `per` "token", "word",
    "sentence" or "row" of the table: by default per token, or per row if rows are grouped.
    """
    stimuli = read_stimuli(text, column, group_by, continuous, per is not None, encoding)
    per, changes = choose_unit(per, stimuli), listed(interventions, silence)
    scorer = Scorer(open_model(model, device), changes, tokenize, entropy, future, half, batch_size)
    options = (column, group_by, continuous, tokenize, encoding, half)
    with plot_output(
        plot, stimuli, lambda: job_for("score", model, text, changes, options), overwrite
    ) as drawing:
        columns = concatenate(tables(scorer, stimuli, per, drawing))
    return like(text, columns, same_rows=per == "row")


def choose_unit(per: str | None, stimuli: Stimuli) -> str:
    if per is None:
        return "row" if stimuli.rows and stimuli.rows.keys is not None else "token"
    if per not in TABLES:
        raise UserError(f"--per must be one of {', '.join(TABLES)}, not {per!r}")
    if per == "row" and stimuli.rows is None:
        raise UserError("--per row needs a table, and --column to name its text")
    return per


def tables(scorer: Scorer, stimuli: Stimuli, per: str, plot: RegionPlot | None) -> Iterator[Columns]:
    """The result in parts, so that a long file's need never be held whole."""
    for tokens, values in scorer.stream(stimuli):
        if plot and stimuli.rows:
            sums = row_sums(tokens, values, stimuli.rows)
            plot.draw(sums["surprisal"], sums["tokens"] > 0)
        yield TABLES[per](tokens, values, stimuli.rows)
