"""`prescient pairs`."""

import math
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from prescient_fast.commands import analysis_options as shared
from prescient_fast.commands import options
from prescient_fast.corpus.display import printable


def pairs(
    model: options.Model,
    table: Annotated[
        Path, Argument(metavar="FILE", help="A CSV, TSV or JSON Lines file with a pair on each row.")
    ],
    good: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The acceptable sentences' column.", show_default="sentence_good"),
    ] = None,
    bad: Annotated[
        list[str] | None, Option(metavar="NAME", help="The unacceptable ones'.", show_default="sentence_bad")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Also give the accuracy by these columns.")
    ] = None,
    out: Annotated[Path | None, Option(help="Save a row for each pair, as .csv or .tsv.")] = None,
    overwrite: options.Overwrite = False,
    silence: shared.Silence = None,
    intervene: shared.Intervene = None,
    tokenize: shared.Tokenize = "auto",
    encoding: options.Encoding = "utf-8",
    batch_size: shared.BatchSize = None,
    half: options.Half = False,
    device: options.Device = "auto",
) -> None:
    """Print how often the model prefers the acceptable sentence of each minimal pair."""
    names = shared.only(good, "--good") or "sentence_good", shared.only(bad, "--bad") or "sentence_bad"
    options.forget_old_shapes()
    changes = shared.interventions(intervene, silence)

    from prescient_fast.analysis import minimal_pairs
    from prescient_fast.analysis.jobs import job_for
    from prescient_fast.analysis.table_writer import table_output

    job = job_for("pairs", model, table, changes, (names, tokenize, encoding, half))
    with table_output(out, job, overwrite) if out else nullcontext() as saved:
        accuracy, rows = minimal_pairs.pairs(
            model,
            table,
            good=names[0],
            bad=names[1],
            by=by or (),
            interventions=changes,
            tokenize=tokenize,
            encoding=encoding,
            batch_size=batch_size,
            half=half,
            device=device,
        )
        if saved:
            saved.add(rows | {"correct": [None if math.isnan(hit) else int(hit) for hit in rows["correct"]]})
    if sys.stdout.isatty():
        _show(accuracy)
    else:
        with table_output(None, job, overwrite) as printed:
            printed.add(accuracy)
    if left_out := accuracy["unknown"][0]:
        print(
            f"left out {left_out:,} of {len(rows['good']):,} pairs, which differ in an unknown word",
            file=sys.stderr,
        )


def _show(accuracy: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headings = ("Accuracy", "95% interval", "Correct", "Pairs", "Unknown")
    table = Table(Column(overflow="fold"), *(Column(heading, justify="right") for heading in headings))
    for group, share, low, high, *counts in zip(*accuracy.values(), strict=True):
        shares = ("", "") if math.isnan(share) else (f"{share:.1%}", f"{low:.1%} to {high:.1%}")
        table.add_row(Text(printable(group)), *shares, *(f"{count:,}" for count in counts))
    Console().print(table)
