"""The folder that `extract` writes: a `.npy` file for each state, `tokens.tsv` and `extraction.json`."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from prescient_fast.analysis.tables import Columns, TableWriter
from prescient_fast.errors import UserError
from prescient_fast.files import atomic_folder, read_json, write_json

INDEX, TOKENS = "extraction.json", "tokens.tsv"

Arrays = dict[str, np.ndarray]


def save_states(parts: Iterable[tuple[Columns, Arrays]], folder: Path) -> Arrays:
    """Write `parts` one after another, and return the arrays, memory-mapped."""
    _check_replaceable(folder)
    files: dict[str, BinaryIO] = {}
    rows = unknown = 0
    with atomic_folder(folder) as draft, ExitStack() as stack:
        table = TableWriter(
            stack.enter_context((draft / TOKENS).open("w", encoding="utf-8", newline="")).write
        )
        for tokens, arrays in parts:
            table.add(tokens)
            rows += len(tokens["token_id"])
            unknown += int(np.sum(tokens.get("unknown", 0)))
            for name, array in arrays.items():
                if name not in files:
                    files[name] = stack.enter_context((draft / f"{name}.npy").open("wb"))
                _append(files[name], array, rows)
        write_json(draft / INDEX, {"tokens": rows, "unknown": unknown, "states": list(files)})
    return {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in files}


def _append(file: BinaryIO, array: np.ndarray, rows: int) -> None:
    """NumPy pads a header so that the number of rows can grow in place."""
    file.seek(0)
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": (rows, array.shape[1])}
    np.lib.format.write_array_header_1_0(file, header)
    file.seek(0, 2)
    file.write(array.data)


def _check_replaceable(folder: Path) -> None:
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if INDEX in present:
        present -= {INDEX, TOKENS, *(f"{name}.npy" for name in read_json(folder / INDEX).get("states", ()))}
    if present:
        raise UserError(
            f"{folder} holds {min(present)}, which is not from an extraction: choose another folder"
        )
