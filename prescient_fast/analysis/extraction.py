"""Outputs, cell states and gates, with one row per token."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from prescient_fast.analysis.interventions import Interventions, Units, check_found, listed, prepare
from prescient_fast.analysis.jobs import job_for
from prescient_fast.analysis.own_lstm import lstm_states
from prescient_fast.analysis.progress import Progress
from prescient_fast.analysis.reading import Reader
from prescient_fast.analysis.running import ModelOrFolder, check_layers, inference, open_model
from prescient_fast.analysis.state_files import Arrays, save_states
from prescient_fast.analysis.stimuli import Names, Stimuli, Text, read_stimuli
from prescient_fast.analysis.tables import Columns, concatenate, like, take
from prescient_fast.analysis.tokens import Splitter
from prescient_fast.analysis.totals import with_cells
from prescient_fast.errors import UserError
from prescient_fast.ops.extract_to_host import Rows, to_host
from prescient_fast.ops.stack import State

STATES = {"outputs": "h", "cells": "c", "gates": "ifgo"}
DTYPES = {"float16": torch.float16, "float32": torch.float32, "float64": torch.float64}

Part = tuple[Columns | None, Arrays]  # the next rows of the table of tokens, and of the states


@dataclass(frozen=True)
class Selection:
    layers: Collection[int] | None  # all of them if None
    states: Collection[str]
    dtype: str
    per: str | None = None

    def __post_init__(self) -> None:
        if not self.states or set(self.states) - set(STATES):
            raise UserError(f"the states must be among {', '.join(STATES)}, not {','.join(self.states)!r}")
        if self.dtype not in DTYPES:
            raise UserError(f"the dtype must be one of {', '.join(DTYPES)}, not {self.dtype!r}")
        if self.per not in (None, "token", "word"):
            raise UserError(f"--per must be token or word, not {self.per!r}")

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
    return_tokens: bool = False,
    column: str | None = None,
    group_by: Names | None = None,
    per: str | None = None,
    continuous: bool = False,
    silence: Units | None = None,
    interventions: Interventions = (),
    overwrite: bool = False,
    tokenize: str = "auto",
    encoding: str = "utf-8",
    batch_size: int | None = None,
    half: bool = False,
    device: str = "auto",
    initial_state: State | None = None,
) -> Any:
    """The states after each token, by name: "h2" is layer 2's output, "c2" its cell, "f2" its forget gate.

    A language model reads `text` as `score` does, and gives the same rows. An LSTM of your own reads what you
    would call it with, from `initial_state`, and gives one sequence's rows after another's.
    `states` are any of "outputs", "cells" and "gates". With `out`, they stream to that folder.
    With `return_tokens`, the result is a pair: the states, and the table that says what each row is.
    """
    selection = Selection(layers, [states] if isinstance(states, str) else list(states), dtype, per)
    changes = listed(interventions, silence)
    parts: Iterable[Part]
    if isinstance(model, nn.LSTM):
        if not isinstance(text, Tensor | PackedSequence) or changes or per == "word":
            raise UserError(
                "an LSTM has no vocabulary: give it a tensor or a PackedSequence, and no text's options"
            )
        with inference(model, half):
            names = selection.names(model.num_layers)
            parts = [lstm_states(model, text, initial_state, names, DTYPES[dtype])]
    elif isinstance(text, Tensor | PackedSequence) or initial_state is not None:
        raise UserError("a language model reads text, from the state after <eos>; only an LSTM takes tensors")
    else:
        stimuli = read_stimuli(text, column, group_by, continuous, per is not None, encoding)
        loaded = open_model(model, device)
        names, splitter = selection.names(len(loaded.layers)), Splitter(loaded.vocabulary, tokenize)
        reader = Reader(loaded, names, DTYPES[dtype], prepare(loaded, splitter, changes), half, batch_size)
        parts = _text_states(reader, splitter, stimuli, per, return_tokens or out is not None)
    tables: list[Columns] = []
    if return_tokens:
        parts = _keeping_tables(parts, tables)
    if out is None:
        arrays = _in_memory(parts)
    else:
        options = (names, dtype, column, group_by, per, continuous, tokenize, encoding, half, initial_state)
        job = job_for("extract", model, text, changes, options)
        arrays = save_states(parts, Path(out), names, job, overwrite)
    return (arrays, like(text, concatenate(tables))) if return_tokens else arrays


def _text_states(
    reader: Reader, splitter: Splitter, stimuli: Stimuli, per: str | None, tabulate: bool
) -> Iterator[Part]:
    """The arrays are valid until the next are asked for."""
    progress = Progress()

    def on_device() -> Iterator[tuple[Columns | None, Rows]]:
        for tokens in splitter.blocks(stimuli):
            progress.expect(tokens)
            table = with_cells(tokens.columns(), tokens, stimuli.rows) if tabulate else None
            kept = (tokens.word_sizes.cumsum() - 1)[tokens.is_word]  # each word's last token
            if table and per == "word":
                table = {name: take(column, kept) for name, column in table.items()}
            for span, rows in reader.states(tokens, stimuli.continuous, progress.advance):
                if per == "word":
                    first, stop = kept.searchsorted([span.start, span.stop])
                    at = reader.on_device(kept[first:stop] - span.start)
                    rows = {name: states[at] for name, states in rows.items()}
                yield table, rows
                table = None

    for table, rows in to_host(on_device(), reader.device):
        yield table, {name: tensor.numpy() for name, tensor in rows.items()}
    progress.clear()
    check_found(reader.patches)


def _keeping_tables(parts: Iterable[Part], tables: list[Columns]) -> Iterator[Part]:
    for table, arrays in parts:
        tables += [table] if table else []
        yield table, arrays


def _in_memory(parts: Iterable[Part]) -> Arrays:
    data: dict[str, bytearray] = defaultdict(bytearray)  # it grows in place, so each row is copied once
    for _, arrays in parts:
        for name, array in arrays.items():
            data[name] += array.data
    return {
        name: np.frombuffer(data[name], last.dtype).reshape(-1, last.shape[1])
        for name, last in arrays.items()
    }
