"""Between the forms in which `nn.LSTM` is called and the one form that the operations take."""

from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from prescient_fast.nn.resets import checked_resets
from prescient_fast.nn.routing import arguments_agree, weight_shapes
from prescient_fast.ops.stack import Sequences, StackResult, State


def fit_together(lstm: nn.LSTM, input: Any, hx: Any, wide_state: bool) -> bool:
    """Whether the input, state and parameters have their shapes, a device and, after autocast, a dtype."""
    packed = isinstance(input, PackedSequence)
    x = input.data if packed else input
    if (
        not isinstance(x, Tensor)
        or x.dim() not in ((2,) if packed else (2, 3))
        or x.shape[-1] != lstm.input_size
    ):
        return False
    if packed:
        sizes = input.batch_sizes.tolist()
        if not sizes or sum(sizes) != len(x) or sizes[-1] < 1 or sizes != sorted(sizes, reverse=True):
            return False
        batch, order = sizes[:1], input.sorted_indices
        if order is not None and (order.shape, order.device) != (tuple(batch), x.device):
            return False
    elif x.shape[int(lstm.batch_first and x.dim() == 3)] == 0:
        return False
    else:
        batch = [x.shape[1 - lstm.batch_first]] if x.dim() == 3 else []

    directions, hidden, projected = 1 + lstm.bidirectional, lstm.hidden_size, lstm.proj_size
    first, later = (
        weight_shapes(inputs, hidden, lstm.bias, projected) * directions
        for inputs in (lstm.input_size, directions * (projected or hidden))
    )
    state = [(lstm.num_layers * directions, *batch, size) for size in (projected or hidden, hidden)]
    return arguments_agree(
        x, lstm._flat_weights, hx, first + later * (lstm.num_layers - 1) + state, wide_state
    )


def as_sequences(input: Any, hx: Any, resets: Any, batch_first: bool) -> tuple[Sequences, State | None]:
    resets = None if resets is None else checked_resets(resets, input, batch_first)
    state = None if hx is None else (hx[0], hx[1])
    if isinstance(input, PackedSequence):
        return Sequences(input.data, input.batch_sizes, input.sorted_indices, resets), state
    if input.dim() == 2:
        return Sequences(input.unsqueeze(1), None, None, resets), state and (
            hx[0].unsqueeze(1),
            hx[1].unsqueeze(1),
        )
    return Sequences(input.transpose(0, 1) if batch_first else input, None, None, resets), state


def as_given(result: StackResult, input: Any, batch_first: bool) -> StackResult:
    """`result` in the form of `input`."""
    outputs, cells, last = result
    if isinstance(input, PackedSequence):
        shaped: list[Any] = [PackedSequence(y, *input[1:]) for y in outputs + cells]
    elif input.dim() == 2:
        shaped, last = [y.squeeze(1) for y in outputs + cells], (last[0].squeeze(1), last[1].squeeze(1))
    elif batch_first:
        shaped = [y.transpose(0, 1) for y in outputs + cells]
    else:
        return result
    return StackResult(tuple(shaped[: len(outputs)]), tuple(shaped[len(outputs) :]), last)
