"""`prescient report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders or their results.json files.")],
    out: Annotated[
        Path | None, typer.Option(help="A new folder, needed to merge. One run is redrawn where it is.")
    ] = None,
) -> None:
    """Redraw a run's report, or merge the runs of several seeds into one."""
    from prescient_fast.corpus.display import printable
    from prescient_fast.report.redrawing import redraw
    from prescient_fast.report.terminal import print_tables

    results, folder = redraw(runs, out)
    print_tables(results)
    print(f"\nWrote {printable(str(folder / 'report.html'))}")
