"""The options that commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prescient_fast.errors import UserError

Model = Annotated[
    Path, Argument(metavar="MODEL", help="A saved model's folder, such as runs/demo/models/base.")
]
TextFile = Annotated[Path, Argument(metavar="TEXT", help="A file with one sentence a line, or a table.")]
Encoding = Annotated[str, Option(help="The encoding of TEXT.")]
Continuous = Annotated[bool, Option("--continuous", help="Carry the state on from line to line.")]
Half = Annotated[bool, Option("--half", help="Compute in bf16: less exact, and meant for GPUs.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that this command did not write from these inputs.")
]


def forget_old_shapes() -> None:
    """Lines give ever new shapes, and by default the CPU's LSTM keeps code for 1,024 of them: 300 MB."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")


def numbers(text: str, option: str) -> list[int]:
    """A list such as "1,4-6"."""
    chosen: list[int] = []
    for part in text.split(","):
        ends = [end.strip() for end in part.split("-", 1)]
        if not all(end.isdecimal() and len(end) < 7 for end in ends) or int(ends[0]) > int(ends[-1]):
            raise UserError(f"{option} needs numbers such as 1,4-6, not {text!r}")
        chosen += range(int(ends[0]), int(ends[-1]) + 1)
    return chosen
