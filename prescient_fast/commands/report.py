"""`prescient report`."""

from pathlib import Path
from typing import Annotated

import typer

from prescient_fast.commands.options import Overwrite


def report(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders or their results.json files.")],
    out: Annotated[
        Path | None,
        typer.Option(help="A folder for the report, needed to merge. One run is redrawn where it is."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Redraw a run's report, or merge the runs of several seeds into one."""
    from prescient_fast.corpus.display import printable
    from prescient_fast.report.terminal import print_tables
    from prescient_fast.report.writing import redraw

    results, folder = redraw(runs, out, overwrite)
    print_tables(results)
    print(f"\nWrote {printable(str(folder / 'report.html'))}")
