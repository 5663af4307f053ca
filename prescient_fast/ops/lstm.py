"""One LSTM layer over a sequence."""

from typing import NamedTuple

import torch
from torch import Tensor

State = tuple[Tensor, Tensor]  # h and c, each (batch, hidden)


class LayerWeights(NamedTuple):
    input: Tensor  # (4 * hidden, input)
    recurrent: Tensor  # (4 * hidden, hidden)
    input_bias: Tensor | None = None
    recurrent_bias: Tensor | None = None


class Trace(NamedTuple):
    output: Tensor  # (steps, batch, hidden)
    cell: Tensor  # (steps, batch, hidden), at least fp32
    gates: Tensor  # (steps, batch, 4 * hidden): input, forget, candidate, output, after activation


def lstm_layer(x: Tensor, state: State, weights: LayerWeights) -> tuple[Tensor, State]:
    """Run one layer over all steps, in the dtype of `x`. Weights and state may be wider, and stay so."""
    params = [w.to(x.dtype) for w in weights if w is not None]
    hx = [s.to(x.dtype)[None] for s in state]
    with torch.autocast(x.device.type, enabled=False):
        y, h, c = torch.lstm(x, hx, params, len(params) == 4, 1, 0.0, torch.is_grad_enabled(), False, False)
    return y, (h[0].to(state[0].dtype), c[0].to(state[1].dtype))


@torch.no_grad()
def trace_layer(x: Tensor, state: State, weights: LayerWeights) -> Trace:
    """Like `lstm_layer`, with every step's cell state and gates and without gradients."""
    y, _ = lstm_layer(x, state, weights)
    before = torch.cat([state[0][None].to(y.dtype), y[:-1]])
    linear = torch.nn.functional.linear
    w = LayerWeights(*(None if w is None else w.to(x.dtype) for w in weights))
    i, f, g, o = (linear(x, w.input, w.input_bias) + linear(before, w.recurrent, w.recurrent_bias)).chunk(4, 2)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cells, c = [], state[1].to(torch.promote_types(x.dtype, torch.float32))
    for t in range(len(x)):
        c = f[t] * c + i[t] * g[t]
        cells.append(c)
    return Trace(y, torch.stack(cells), torch.cat([i, f, g, o], 2))
