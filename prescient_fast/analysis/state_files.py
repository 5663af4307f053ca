"""The folder that `extract` writes: a `.npy` file for each state, `tokens.tsv` and `extraction.json`."""

import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from prescient_fast.analysis.table_writer import TableWriter
from prescient_fast.analysis.tables import Columns
from prescient_fast.errors import UserError
from prescient_fast.files import read_json, write_json
from prescient_fast.outputs import Job, output_folder

INDEX, TOKENS = "extraction.json", "tokens.tsv"

Arrays = dict[str, np.ndarray]


def save_states(
    parts: Iterable[tuple[Columns | None, Arrays]], folder: Path, names: list[str], job: Job, overwrite: bool
) -> Arrays:
    """Write `parts` one after another, and return the arrays, memory-mapped."""
    claimed = [INDEX, TOKENS, *(f"{name}.npy" for name in (*names, *_earlier_states(folder)))]
    rows = unknown = 0
    with output_folder(folder, job, claimed, overwrite) as draft, ExitStack() as stack:
        table = TableWriter(
            stack.enter_context((draft / TOKENS).open("w", encoding="utf-8", newline="")).write
        )
        files = {name: stack.enter_context((draft / f"{name}.npy").open("wb")) for name in names}
        for tokens, arrays in parts:
            if tokens:
                table.add(tokens)
                unknown += int(np.sum(tokens.get("unknown", 0)))
            rows += len(arrays[names[0]])
            for name, array in arrays.items():
                _append(files[name], array, rows)
        write_json(draft / INDEX, {"tokens": rows, "unknown": unknown, "states": names})
    return {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in names}


def _append(file: BinaryIO, array: np.ndarray, rows: int) -> None:
    """NumPy pads a header so that the number of rows can grow in place."""
    file.seek(0)
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": (rows, array.shape[1])}
    np.lib.format.write_array_header_1_0(file, header)
    file.seek(0, 2)
    file.write(array.data)


def _earlier_states(folder: Path) -> list[str]:
    """If an extraction is replaced, none of its arrays may stay beside a table that is not theirs."""
    with suppress(UserError, LookupError, TypeError):
        return [name for name in read_json(folder / INDEX)["states"] if re.fullmatch(r"[a-z]\d+", name)]
    return []
