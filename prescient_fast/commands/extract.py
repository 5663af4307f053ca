"""`prescient extract`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from prescient_fast.commands import analysis_options as shared
from prescient_fast.commands import options
from prescient_fast.corpus.display import printable
from prescient_fast.files import read_json


def extract(
    model: options.Model,
    text: options.TextFile,
    out: Annotated[Path, Option(help="The folder to write to.")],
    layers: Annotated[
        str | None, Option(help="Such as 1,3. Layers count from 1.", show_default="all")
    ] = None,
    states: Annotated[str, Option(help="Any of outputs,cells,gates.")] = "outputs",
    dtype: Annotated[str, Option(help="The files' type: float16, float32 or float64.")] = "float32",
    column: shared.Column = None,
    group_by: shared.GroupBy = None,
    per: Annotated[
        str | None, Option(help="A row for each token, or for each word's last token.", show_default="token")
    ] = None,
    overwrite: options.Overwrite = False,
    continuous: options.Continuous = False,
    silence: shared.Silence = None,
    intervene: shared.Intervene = None,
    tokenize: shared.Tokenize = "auto",
    encoding: options.Encoding = "utf-8",
    batch_size: shared.BatchSize = None,
    half: options.Half = False,
    device: options.Device = "auto",
) -> None:
    """Save the states after each token as .npy files, with a table of the tokens."""
    chosen = None if layers is None else options.numbers(layers, "--layers")
    options.forget_old_shapes()

    from prescient_fast.analysis import extraction
    from prescient_fast.analysis.state_files import INDEX

    extraction.extract(
        model,
        text,
        out,
        layers=chosen,
        states=[state.strip() for state in states.split(",")],
        dtype=dtype,
        column=shared.only(column, "--column"),
        group_by=group_by,
        per=per,
        continuous=continuous,
        interventions=shared.interventions(intervene, silence),
        overwrite=overwrite,
        tokenize=tokenize,
        encoding=encoding,
        batch_size=batch_size,
        half=half,
        device=device,
    )
    index = read_json(out / INDEX)
    saved = f"saved {', '.join(index['states'])} in {printable(str(out))}"
    print(f"{index['tokens']:,} tokens, {index['unknown']:,} unknown; {saved}", file=sys.stderr)
