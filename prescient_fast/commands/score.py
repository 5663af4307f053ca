"""`prescient score`."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from prescient_fast.commands import options
from prescient_fast.corpus.display import printable
from prescient_fast.errors import UserError
from prescient_fast.files import atomic_file

if TYPE_CHECKING:
    from prescient_fast.analysis.tables import TableWriter


def score(
    model: options.Model,
    text: options.TextFile,
    column: options.Column = None,
    out: Annotated[
        Path | None, Option(help="Write to this file instead. A .csv is made safe for spreadsheets.")
    ] = None,
    continuous: options.Continuous = False,
    entropy: Annotated[bool, Option("--entropy", help="Add the entropy of each prediction.")] = False,
    future: Annotated[bool, Option("--future", help="Add each token's surprisal as a +n word.")] = False,
    silence: Annotated[
        list[str] | None,
        Option(metavar="LAYER:UNITS", help="Hold units at zero, such as 2:0,7,10-19. May be repeated."),
    ] = None,
    encoding: options.Encoding = "utf-8",
    batch_size: options.BatchSize = 1024,
    half: options.Half = False,
    device: options.Device = "auto",
) -> None:
    """Print each token's surprisal in bits, as TSV."""
    units = _units(silence or [])
    if out and out.exists() and out.samefile(text):
        raise UserError(f"--out would overwrite {text}")
    options.forget_old_shapes()

    import numpy as np

    from prescient_fast.analysis.running import open_model
    from prescient_fast.analysis.scoring import Scorer
    from prescient_fast.analysis.stimuli import read_stimuli, with_other_columns

    lines, others = read_stimuli(text, column, encoding)
    scorer = Scorer(open_model(model, device), entropy, future, units, half)
    tokens = unknown = 0
    bits = 0.0
    with _table(out) as table:
        for columns in scorer.stream(lines, continuous, batch_size):
            table.add(with_other_columns(columns, others))
            tokens += len(columns["token"])
            unknown += int(np.sum(columns["unknown"]))
            bits += np.sum(columns["surprisal"])
    print(f"{tokens:,} tokens, {unknown:,} unknown; perplexity {np.exp2(bits / tokens):.2f}", file=sys.stderr)


def _units(choices: list[str]) -> dict[int, list[int]]:
    units: dict[int, list[int]] = {}
    for choice in choices:
        layers, colon, chosen = choice.partition(":")
        if not colon:
            raise UserError(f"--silence needs a layer and its units, such as 2:0,7,10-19, not {choice!r}")
        for layer in options.numbers(layers, "--silence"):
            units.setdefault(layer, []).extend(options.numbers(chosen, "--silence"))
    return units


@contextmanager
def _table(out: Path | None) -> Iterator["TableWriter"]:
    from prescient_fast.analysis.tables import TableWriter

    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # the table is data, whatever the locale
        yield TableWriter(sys.stdout.write, protect=printable if sys.stdout.isatty() else str)
        sys.stdout.flush()
        return
    with atomic_file(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        yield (
            TableWriter.for_spreadsheets(file.write)
            if out.suffix.lower() == ".csv"
            else TableWriter(file.write)
        )
