"""The language model's layer: an LSTM with DropConnect (Merity et al. 2018) and a state that stays wide."""

from operator import attrgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.nn.lstm import LSTM
from prescient_fast.ops.precision import autocast_dtype, no_autocast
from prescient_fast.ops.stack import Sequences, Stack, StackResult, State


class WeightDropLSTM(LSTM):
    """Computes in autocast's own dtype, and returns its state in the dtype that it was given."""

    _as_torch = False
    _settings = attrgetter(*LSTM.__constants__, "training", "weight_dropout")
    weight_dropout = 0.0  # the share of recurrent weights dropped in training
    myopic = False  # no gradient passes from a step to the one before

    def _layer_stack(self, x: Tensor, state: State | None, every_layer: bool) -> Stack:
        dtype = autocast_dtype(x)
        share = self.weight_dropout if self.training else 0.0
        stack = super()._layer_stack(x, state, every_layer)
        return stack._replace(
            dtype=dtype, state_dtype=state[1].dtype if state else dtype, weight_dropout=share
        )

    def _run_layers(self, sequences: Sequences, state: State | None, stack: Stack, as_torch: bool) -> Any:
        if self.myopic and torch.is_grad_enabled():
            return self._run_myopically(sequences, state, stack)
        return super()._run_layers(sequences, state, stack, as_torch)

    def _run_myopically(self, sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
        """Finds every state without gradients, then takes all steps again at once, each from a constant."""
        if len(stack.weights) > 1 or sequences.batch_sizes is not None or sequences.resets is not None:
            raise ValueError("a myopic LSTM is one layer in one direction, on a dense batch without resets")
        x, (weights,) = sequences.x, stack.weights
        weights = weights._replace(recurrent=F.dropout(weights.recurrent, stack.weight_dropout))
        with torch.no_grad():
            whole = stack._replace(weights=[weights], weight_dropout=0.0, every_layer=True)
            (output,), (cells,), last = self._run_layers(sequences, state, whole, False)
            before = [
                torch.cat([first.to(stack.dtype), history[:-1].to(stack.dtype)]).flatten(0, 1)
                for first, history in zip(
                    state or [torch.zeros_like(last[0])] * 2, (output, cells), strict=True
                )
            ]
        given = [None if w is None else w.to(stack.dtype) for w in weights[:4]]
        with no_autocast(x):
            h, c = torch.lstm_cell(x.flatten(0, 1).to(stack.dtype), before, *given)  # type: ignore[arg-type]
        cell_history = (c.view_as(cells).to(cells.dtype),) if stack.every_layer else ()
        return StackResult((h.view_as(output),), cell_history, last)
