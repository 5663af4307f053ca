"""A dense call without gradients as one tape, from checking its arguments to its last launch."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from prescient_fast.gpu import never_compiled
from prescient_fast.nn.lstm_arguments import as_sequences, fit_together
from prescient_fast.ops.backend import kernels_are_possible, recording_a_graph, transform_obstacle
from prescient_fast.ops.lstm import on_kernels
from prescient_fast.ops.lstm_route import route_settings
from prescient_fast.ops.overlap import current
from prescient_fast.ops.stack import grouped
from prescient_fast.tapes.player import player_of

if TYPE_CHECKING:
    from prescient_fast.nn.lstm import LSTM


@never_compiled
def infer(lstm: "LSTM", input: Any, hx: Any, resets: Any, every_layer: bool) -> Any:
    """A `StackResult`'s parts. False if the call is for torch or malformed, and None if of another kind."""
    if type(input) is not Tensor or torch.is_grad_enabled() or not kernels_are_possible(input):
        return None
    if hx is not None and (type(hx) is not tuple or len(hx) != 2):
        return None
    if current.step is not None:  # other work may run beside it, on a second stream
        return None
    given = (input, resets, *(hx or ()))
    if recording_a_graph() or transform_obstacle(*given, *lstm._flat_weights):
        return None
    player = player_of(lstm._as_torch, lstm._settings(lstm), every_layer, route_settings(input))
    return player.run(partial(_run, lstm, every_layer), given, lstm._flat_weights)


def _run(lstm: "LSTM", every_layer: bool, given: Sequence[Any], weights: Sequence[Any]) -> Any:
    (input, resets), hx = given[:2], given[2:] or None
    if not fit_together(lstm, input, hx, wide_state=not lstm._as_torch):
        return False
    sequences, state = as_sequences(input, hx, resets, lstm.batch_first)
    stack = lstm._layer_stack(sequences.x, state, every_layer)
    result = on_kernels(sequences, state, stack._replace(weights=grouped(weights, len(stack.weights))))
    return result is not None and tuple(result)
