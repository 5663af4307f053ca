"""States by token from a user's own LSTM, with any of torch's options."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from prescient_fast.analysis.reading import kinds_by_layer, layer_states
from prescient_fast.analysis.state_files import Arrays
from prescient_fast.analysis.tables import Columns
from prescient_fast.nn.lstm import layer_weights
from prescient_fast.ops.extract import Spans, gather_rows
from prescient_fast.ops.lstm import State
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype


def lstm_states(
    lstm: nn.LSTM,
    input: Tensor | PackedSequence,
    initial: State | None,
    names: Collection[str],
    dtype: torch.dtype,
) -> tuple[Columns, Arrays]:
    """The states `names`. As in the LSTM's output, a row holds the forward direction and then the reverse."""
    x, lengths = _time_major(lstm, input)
    directions = 1 + lstm.bidirectional
    h, c = _initial_state(lstm, x, initial)
    x = x.to(autocast_dtype(x))
    spans, arrays = Spans.end_to_end(lengths), {}
    for layer, kinds in enumerate(kinds_by_layer(names)):
        state = h[layer * directions], c[layer * directions]
        states = _one_direction(lstm, layer, False, x, state, kinds)
        if lstm.bidirectional:
            state = h[layer * directions + 1], c[layer * directions + 1]
            reverse = _one_direction(lstm, layer, True, _reversed(x, lengths), state, kinds)
            states = {k: torch.cat([states[k], _reversed(reverse[k], lengths)], 2) for k in {"h", *kinds}}
        for kind in kinds:
            rows = x.new_empty(int(lengths.sum()), states[kind].shape[2], dtype=dtype)
            gather_rows(states[kind], spans, rows)
            arrays[f"{kind}{layer + 1}"] = rows.cpu().numpy()
        x = states["h"]
    sequence, step = (torch.arange(len(x)) < lengths[:, None]).nonzero().add(1).T.numpy()
    return {"sentence_id": sequence, "token_id": step}, {name: arrays[name] for name in names}


def _time_major(lstm: nn.LSTM, input: Tensor | PackedSequence) -> tuple[Tensor, Tensor]:
    if isinstance(input, PackedSequence):
        x, lengths = pad_packed_sequence(input)
    else:
        x = input[:, None] if input.dim() == 2 else input.transpose(0, 1) if lstm.batch_first else input
        lengths = torch.full(x.shape[1:2], len(x))
    lstm.check_input(x, None)
    return x, lengths


def _initial_state(lstm: nn.LSTM, x: Tensor, initial: State | None) -> State:
    count = lstm.num_layers * (1 + lstm.bidirectional)
    shapes = [(count, x.shape[1], size) for size in (lstm.proj_size or lstm.hidden_size, lstm.hidden_size)]
    parts = [x.new_zeros(shape) for shape in shapes] if initial is None else initial
    h, c = (part[:, None] if part.dim() == 2 else part for part in parts)
    for part, shape in zip((h, c), shapes, strict=True):
        lstm.check_hidden_size(part, shape)
    wide = at_least_fp32(x.dtype)
    return h.to(wide), c.to(wide)


def _one_direction(
    lstm: nn.LSTM, layer: int, reverse: bool, x: Tensor, state: State, kinds: Collection[str]
) -> dict[str, Tensor]:
    weights = layer_weights(lstm, layer, reverse)
    if not lstm.proj_size:
        return layer_states(x, state, weights, kinds)[0]
    # Folded into the recurrent matrix, the projection leaves a plain layer. Any h that projects alike serves.
    projection = getattr(lstm, f"weight_hr_l{layer}" + "_reverse" * reverse)
    h = (state[0].double() @ torch.linalg.pinv(projection.double()).T).to(state[0].dtype)
    folded = weights._replace(
        recurrent=(weights.recurrent.double() @ projection.double()).to(projection.dtype)
    )
    states = layer_states(x, (h, state[1]), folded, kinds)[0]
    return states | {"h": F.linear(states["h"], projection)}


def _reversed(x: Tensor, lengths: Tensor) -> Tensor:
    """Each sequence from its own end; the padding stays behind it."""
    steps = (lengths - 1 - torch.arange(len(x))[:, None]).clamp(min=0)
    return x[steps, torch.arange(len(lengths))]
