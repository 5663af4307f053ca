"""`prescient score`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from prescient_fast.commands import analysis_options as shared
from prescient_fast.commands import options
from prescient_fast.errors import UserError


def score(
    model: options.Model,
    text: options.TextFile,
    column: shared.Column = None,
    group_by: shared.GroupBy = None,
    per: Annotated[
        str | None,
        Option(
            help="A line for each token, word, sentence or row.", show_default="token; row with --group-by"
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write to this file instead. A .csv is made safe for spreadsheets.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw surprisal by region and condition, as .png, .pdf or .svg.")
    ] = None,
    overwrite: options.Overwrite = False,
    continuous: options.Continuous = False,
    entropy: Annotated[bool, Option("--entropy", help="Add the entropy of each prediction.")] = False,
    future: Annotated[bool, Option("--future", help="Add each token's surprisal as a +n word.")] = False,
    silence: shared.Silence = None,
    intervene: shared.Intervene = None,
    tokenize: shared.Tokenize = "auto",
    encoding: options.Encoding = "utf-8",
    batch_size: shared.BatchSize = None,
    half: options.Half = False,
    device: options.Device = "auto",
) -> None:
    """Print the surprisal in bits of each token, word, region or sentence, as TSV."""
    options.forget_old_shapes()
    if out and plot and out.resolve() == plot.resolve():
        raise UserError(f"--out and --plot both name {out}")

    from prescient_fast.analysis.stimuli import read_stimuli

    name = shared.only(column, "--column")
    stimuli = read_stimuli(text, name, group_by, continuous, per is not None, encoding)  # before torch loads
    changes = shared.interventions(intervene, silence)

    from prescient_fast.analysis.jobs import job_for
    from prescient_fast.analysis.region_plot import plot_output
    from prescient_fast.analysis.running import open_model
    from prescient_fast.analysis.scoring import choose_unit, tables
    from prescient_fast.analysis.surprisal import Scorer
    from prescient_fast.analysis.table_writer import table_output

    per, reading = choose_unit(per, stimuli), (name, group_by, continuous, tokenize, encoding, half)
    scorer = Scorer(open_model(model, device), changes, tokenize, entropy, future, half, batch_size)
    with (
        table_output(
            out, job_for("score", model, text, changes, (*reading, per, entropy, future)), overwrite
        ) as table,
        plot_output(
            plot, stimuli, lambda: job_for("score", model, text, changes, reading), overwrite
        ) as drawing,
    ):
        for columns in tables(scorer, stimuli, per, drawing):
            table.add(columns)
    print(scorer.summary(), file=sys.stderr)
