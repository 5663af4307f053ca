"""Changing states inside the forward pass.

A layer's steps are cut after each one that is changed, so the change carries into later steps, and the
changed output is what the next layer reads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from prescient_fast.analysis.gates import gates
from prescient_fast.analysis.tokens import Tokens
from prescient_fast.model.language_model import LayerStates, run_layer
from prescient_fast.nn.weight_drop import WeightDropLSTM
from prescient_fast.ops.stack import State

UNMARKED = -1
PLAIN_WEIGHTS = {"weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"}


@dataclass
class Patch:
    """An intervention made ready for one model. A token's mark is the row of `values` that it gets."""

    layer: int  # from 1
    units: Tensor  # (hidden,), bool
    values: dict[str, Tensor]  # for "h", "c" or both: (rows, hidden)
    mark: Callable[[Tokens], np.ndarray] | None  # None: every step gets row 0, even the first `<eos>`
    silences: bool = False  # it holds the cell, and so the output, at zero throughout


def symbols_of(patches: Sequence[Patch], tokens: Tokens) -> np.ndarray:
    """A row for each token, with all that decides its state given those before: its id, then its marks."""
    marks = (np.zeros_like(tokens.ids) if patch.mark is None else patch.mark(tokens) for patch in patches)
    return np.column_stack([tokens.ids, *marks])


def eos_symbol(patches: Sequence[Patch], eos: int) -> np.ndarray:
    """The one row for the `<eos>` before a text. No token outside the user's text has other marks."""
    return np.array([[eos, *(0 if patch.mark is None else UNMARKED for patch in patches)]])


@dataclass
class Patched:
    """What the model calls in place of `run_layer`, for one call."""

    patches: Sequence[Patch]
    marks: np.ndarray  # (steps, batch, patches)

    def __call__(
        self, number: int, layer: WeightDropLSTM, x: Tensor, state: State, with_cells: bool
    ) -> LayerStates:
        own = [index for index, patch in enumerate(self.patches) if patch.layer == number]
        steps = np.flatnonzero((self.marks[..., own] != UNMARKED).any((1, 2))).tolist() if own else []
        if not steps:
            return run_layer(number, layer, x, state, with_cells)
        if len(x) > 1 and all(self.patches[index].silences for index in own) and _is_plain(layer):
            units = torch.stack([self.patches[index].units for index in own]).any(0)
            return _Silenced(layer).run(units, number, x, state, with_cells)
        outputs, cells, changed = [], [], set(steps)
        for start, stop in pairwise(sorted({0, len(x), *(step + 1 for step in steps)})):
            piece = run_layer(number, layer, x[start:stop], state, with_cells)
            previous, state = piece.output[-2] if stop - start > 1 else state[0], piece.last
            if stop - 1 in changed:
                state = self._change(own, stop - 1, state, layer, x[stop - 1], previous)
            outputs += [piece.output[:-1], state[0][None].to(piece.output.dtype)]
            if piece.cells is not None:
                cells += [piece.cells[:-1], state[1][None].to(piece.cells.dtype)]
        return LayerStates(torch.cat(outputs), torch.cat(cells) if cells else None, state)

    def _change(
        self, own: list[int], step: int, state: State, layer: WeightDropLSTM, x: Tensor, previous: Tensor
    ) -> State:
        h, c = state
        for index in own:
            patch, where = self.patches[index], self.patches[index].units
            values = patch.values
            if patch.mark is not None:
                rows = torch.from_numpy(self.marks[step, :, index]).to(h.device)
                where = where & (rows != UNMARKED)[:, None]
                values = {kind: value[rows] for kind, value in values.items()}
            if "c" in values:
                c = torch.where(where, values["c"], c)
            # A new cell shows in this step's output too, through the output gate.
            new = values["h"] if "h" in values else gates(layer, x, previous)["o"] * c.tanh()
            h = torch.where(where, new, h)
        return h, c


def _is_plain(layer: WeightDropLSTM) -> bool:
    return {name for name, _ in layer.named_parameters()} == PLAIN_WEIGHTS


class _Silenced(nn.Module):
    """A unit with no candidate never leaves zero. So silence needs no cuts, but only other weights."""

    def __init__(self, layer: WeightDropLSTM) -> None:
        super().__init__()
        self.layer = layer

    def run(self, units: Tensor, *arguments: object) -> LayerStates:
        rows = torch.cat([units & (gate == "g") for gate in "ifgo"])
        weights = {
            name: weight.masked_fill(rows[:, None] if weight.dim() == 2 else rows, 0)
            for name, weight in self.named_parameters()
        }
        return torch.func.functional_call(self, weights, arguments)

    def forward(self, number: int, x: Tensor, state: State, with_cells: bool) -> LayerStates:
        return run_layer(number, self.layer, x, state, with_cells)
