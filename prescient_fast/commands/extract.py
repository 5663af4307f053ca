"""`prescient extract`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from prescient_fast.commands import options
from prescient_fast.corpus.display import printable
from prescient_fast.files import read_json


def extract(
    model: options.Model,
    text: options.TextFile,
    out: Annotated[Path, Option(help="The folder to write: new, empty or an earlier extraction.")],
    layers: Annotated[
        str | None, Option(help="Such as 1,3. Layers count from 1.", show_default="all")
    ] = None,
    states: Annotated[str, Option(help="Any of outputs,cells,gates.")] = "outputs",
    dtype: Annotated[str, Option(help="The files' type: float16, float32 or float64.")] = "float32",
    column: options.Column = None,
    continuous: options.Continuous = False,
    encoding: options.Encoding = "utf-8",
    batch_size: options.BatchSize = 1024,
    half: options.Half = False,
    device: options.Device = "auto",
) -> None:
    """Save the states after each token as .npy files, with a table of the tokens."""
    chosen = None if layers is None else options.numbers(layers, "--layers")
    options.forget_old_shapes()

    from prescient_fast.analysis.extraction import Selection, text_states
    from prescient_fast.analysis.running import open_model
    from prescient_fast.analysis.state_files import INDEX, save_states
    from prescient_fast.analysis.stimuli import read_stimuli, with_other_columns

    selection = Selection(chosen, [state.strip() for state in states.split(",")], dtype)
    lines, others = read_stimuli(text, column, encoding)
    parts = text_states(open_model(model, device), lines, selection, continuous, batch_size, half)
    save_states(((with_other_columns(tokens, others), arrays) for tokens, arrays in parts), out)
    index = read_json(out / INDEX)
    saved = f"saved {', '.join(index['states'])} in {printable(str(out))}"
    print(f"{index['tokens']:,} tokens, {index['unknown']:,} unknown; {saved}", file=sys.stderr)
