"""One direction of one layer over a dense batch, in one call of torch's LSTM, and its cell states."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.precision import at_least_fp32
from prescient_fast.ops.stack import LayerWeights


class Pass(NamedTuple):
    """What one direction of one layer gives."""

    output: Tensor
    cells: Tensor | None
    h: Tensor  # (batch, output): the last
    c: Tensor  # (batch, hidden)


def run_even(
    steps: int,
    first_resets: Tensor | None,  # (batch,) bool: those of step 0, the only ones
    x: Tensor,  # (steps * batch, input)
    h: Tensor,
    c: Tensor,
    weights: LayerWeights,
    reverse: bool,
    keep_cells: bool,
) -> Pass:
    def turned(whole: Tensor) -> Tensor:
        return whole.flip(0) if reverse else whole

    if first_resets is not None and not reverse:
        h, c = (part.masked_fill(first_resets[:, None], 0) for part in (h, c))
    output, cells, h, c = run_dense(
        turned(x.unflatten(0, (steps, h.shape[0]))), h, c, prepared(weights, x), keep_cells
    )
    return Pass(turned(output).flatten(0, 1), None if cells is None else turned(cells).flatten(0, 1), h, c)


def prepared(weights: LayerWeights, x: Tensor) -> LayerWeights:
    """As torch's LSTM wants them for `x`."""
    weights = LayerWeights._make(w if w is None else w.to(x.dtype) for w in weights)
    return in_one_buffer(weights) if x.is_cuda else weights


def run_dense(
    x: Tensor,  # (steps, batch, input)
    h: Tensor,
    c: Tensor,
    weights: LayerWeights,  # from `prepared`
    keep_cells: bool,
) -> Pass:
    state, given = (h.to(x.dtype), c.to(x.dtype)), [weight for weight in weights if weight is not None]
    if len(x) == 1 and weights.projection is None:  # the cell does not repack the weights
        last_h, last_c = torch.lstm_cell(x[0], state, *given)
        return Pass(last_h[None], last_c[None] if keep_cells else None, last_h, last_c)
    initial, biased = [part[None] for part in state], weights.input_bias is not None
    output, last_h, last_c = torch.lstm(
        x, initial, given, biased, 1, 0.0, torch.is_grad_enabled(), False, False
    )
    if not keep_cells:
        return Pass(output, None, last_h[0], last_c[0])
    cells = _cells(torch.cat([x, torch.cat([initial[0], output[:-1]])], 2), c, weights)
    return Pass(output, cells, last_h[0], cells[-1])


def in_one_buffer(weights: LayerWeights) -> LayerWeights:
    """Laid out as cuDNN keeps them. Given anything else, it makes this copy on each call, and warns."""
    parts = weights._asdict()
    for name in ("input_bias", "recurrent_bias"):  # they come last, and have their room even when absent
        bias = parts.pop(name)
        parts[name] = weights.input.new_zeros(len(weights.input)) if bias is None else bias
    parts = {name: part for name, part in parts.items() if part is not None}
    pieces = torch.cat([part.flatten() for part in parts.values()]).split([p.numel() for p in parts.values()])
    return LayerWeights(**{name: t.view_as(parts[name]) for name, t in zip(parts, pieces, strict=True)})


def summed_bias(weights: LayerWeights, dtype: torch.dtype) -> Tensor | None:
    if weights.input_bias is None or weights.recurrent_bias is None:
        return None
    return weights.input_bias.to(dtype) + weights.recurrent_bias.to(dtype)


def _cells(
    inputs: Tensor,  # (steps, batch, input + output): x beside the previous step's h
    c: Tensor,
    weights: LayerWeights,
) -> Tensor:
    """Once every h is known, so are the gates, and c is linear in its own past."""
    dtype = at_least_fp32(inputs.dtype)
    matrices = torch.cat([weights.input, weights.recurrent], 1).to(dtype).chunk(4)
    inputs, bias = inputs.to(dtype), summed_bias(weights, dtype)
    biases = [None] * 4 if bias is None else bias.chunk(4)
    i, f, g = (F.linear(inputs, matrices[gate], biases[gate]) for gate in range(3))
    return _scan(f.sigmoid(), i.sigmoid() * g.tanh(), c.to(dtype)[None])


def _scan(keep: Tensor, add: Tensor, first: Tensor) -> Tensor:
    """`c[t] = keep[t] * c[t - 1] + add[t]` from `first`. Two steps make one, until one is left."""
    steps = len(keep)
    if steps == 1:
        return torch.addcmul(add, keep, first)
    if steps % 2:
        keep, add = (F.pad(part, (0, 0, 0, 0, 0, 1)) for part in (keep, add))
    (keep_even, keep_odd), (add_even, add_odd) = (t.unflatten(0, (-1, 2)).unbind(1) for t in (keep, add))
    odd = _scan(keep_even * keep_odd, torch.addcmul(add_odd, keep_odd, add_even), first)
    even = torch.addcmul(add_even, keep_even, torch.cat([first, odd[:-1]]))
    return torch.stack([even, odd], 1).flatten(0, 1)[:steps]
