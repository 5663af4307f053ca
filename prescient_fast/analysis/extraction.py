"""Outputs, cell states and gates, with one row per token."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from prescient_fast.analysis.batches import BATCH_SIZE, Batch, Text, batches, lines_of
from prescient_fast.analysis.own_lstm import lstm_states
from prescient_fast.analysis.reading import Reader
from prescient_fast.analysis.running import ModelOrFolder, check_layers, inference, open_model
from prescient_fast.analysis.state_files import Arrays, save_states
from prescient_fast.analysis.tables import Columns
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.extract_to_host import Rows, to_host
from prescient_fast.ops.lstm import State

STATES = {"outputs": "h", "cells": "c", "gates": "ifgo"}
DTYPES = {"float16": torch.float16, "float32": torch.float32, "float64": torch.float64}
BATCH_BYTES = {"cpu": 1 << 26, "cuda": 1 << 28}
BATCH_TOKENS = 1 << 16


@dataclass(frozen=True)
class Selection:
    layers: Collection[int] | None  # all of them if None
    states: Collection[str]
    dtype: str

    def __post_init__(self) -> None:
        if not self.states or set(self.states) - set(STATES):
            raise UserError(f"the states must be among {', '.join(STATES)}, not {','.join(self.states)!r}")
        if self.dtype not in DTYPES:
            raise UserError(f"the dtype must be one of {', '.join(DTYPES)}, not {self.dtype!r}")

    def names(self, depth: int) -> list[str]:
        layers = sorted(set(self.layers or range(1, depth + 1)))
        check_layers(layers, depth)
        kinds = "".join(kinds for state, kinds in STATES.items() if state in self.states)
        return [f"{kind}{layer}" for layer in layers for kind in kinds]


def extract(
    model: ModelOrFolder | nn.LSTM,
    text: Text | Tensor | PackedSequence,
    out: Path | str | None = None,
    *,
    layers: Collection[int] | None = None,
    states: Collection[str] = ("outputs",),
    dtype: str = "float32",
    continuous: bool = False,
    batch_size: int = BATCH_SIZE,
    half: bool = False,
    initial_state: State | None = None,
) -> Arrays:
    """The states after each token, by name: "h2" is layer 2's output, "c2" its cell, "f2" its forget gate.

    A language model reads `text` as `score` does, and gives the same rows. An LSTM of your own reads what you
    would call it with, from `initial_state`, and gives one sequence's rows after another's.
    `states` are any of "outputs", "cells" and "gates". With `out`, they stream to that folder.
    """
    selection = Selection(layers, [states] if isinstance(states, str) else states, dtype)
    if isinstance(model, nn.LSTM):
        if not isinstance(text, Tensor | PackedSequence):
            raise UserError("an LSTM has no vocabulary: give it a tensor or a PackedSequence")
        with inference(model, half):
            names = selection.names(model.num_layers)
            parts = iter([lstm_states(model, text, initial_state, names, DTYPES[dtype])])
    elif isinstance(text, Tensor | PackedSequence) or initial_state is not None:
        raise UserError("a language model reads text, from the state after <eos>; only an LSTM takes tensors")
    else:
        parts = text_states(open_model(model), lines_of(text), selection, continuous, batch_size, half)
    return _in_memory(parts) if out is None else save_states(parts, Path(out))


def text_states(
    model: LanguageModel,
    lines: Iterable[str],
    selection: Selection,
    continuous: bool,
    batch_size: int,
    half: bool,
) -> Iterator[tuple[Columns, Arrays]]:
    """Tokens and their states, a batch at a time. The arrays are valid until the next batch is asked for."""
    reader = Reader(model, selection.names(len(model.layers)), DTYPES[selection.dtype])

    def read(batch: Batch) -> tuple[Batch, Rows]:
        with inference(model, half):
            return batch, reader.read(np.array(batch.ids), np.array(batch.lengths), batch.continues)

    with inference(model, half):
        reader.read(np.array([model.vocabulary.eos]), np.array([1]))
    reader.start = reader.end
    row_bytes = sum(reader.widths.values()) * reader.dtype.itemsize
    tokens = min(BATCH_BYTES[reader.device.type] // row_bytes + 1, BATCH_TOKENS)
    source = batches(lines, model.vocabulary, continuous, batch_size, tokens)
    for batch, rows in to_host(map(read, source), reader.device):
        yield batch.columns(model.vocabulary), {name: tensor.numpy() for name, tensor in rows.items()}


def _in_memory(parts: Iterator[tuple[Columns, Arrays]]) -> Arrays:
    data: dict[str, bytearray] = defaultdict(bytearray)  # it grows in place, so each row is copied once
    for _, arrays in parts:
        for name, array in arrays.items():
            data[name] += array.data
    return {
        name: np.frombuffer(data[name], last.dtype).reshape(-1, last.shape[1])
        for name, last in arrays.items()
    }
