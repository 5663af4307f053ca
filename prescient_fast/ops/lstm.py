"""One LSTM layer over a sequence, on the kernels where they apply and on torch's operations where not."""

import warnings
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.backend import (
    device_obstacle,
    dtype_obstacle,
    transform_obstacle,
    unless_forced,
    use_kernel,
)
from prescient_fast.ops.lstm_fused import fused_layer, summed_bias
from prescient_fast.ops.lstm_passes import lstm_forward, padded_size
from prescient_fast.ops.precision import at_least_fp32, no_autocast
from prescient_fast.ops.reference import LayerWeights, State

__all__ = ["LayerWeights", "Shape", "State", "Trace", "kernel_obstacle", "lstm_layer", "trace_layer"]

# Weights that were cast or dropped are new on each call, so cuDNN has to repack them whatever we do.
warnings.filterwarnings("ignore", "RNN module weights are not part", module=__name__)

_FEWEST_STEPS = 8
_MOST_STEPS = 2**22  # the kernels count (steps * programs) in 32 bits
_CUDNN_PERSISTENT_UNITS = 128


class Shape(NamedTuple):
    steps: int
    batch: int
    hidden: int
    packed: bool = False


class Trace(NamedTuple):
    output: Tensor  # (steps, batch, hidden)
    cell: Tensor  # (steps, batch, hidden), at least fp32
    gates: Tensor  # (steps, batch, 4 * hidden): input, forget, candidate, output, after activation


def kernel_obstacle(device: torch.device, dtype: torch.dtype, shape: Shape) -> str | None:
    """Why a layer should run on torch's operations, or None if it should run on the kernels."""
    if obstacle := device_obstacle(device) or dtype_obstacle(device, dtype):
        return obstacle
    if shape.steps == 0 or shape.batch == 0:
        return "the input is empty"
    width = padded_size(shape.hidden)
    largest_offset = max(4 * width * max(width, shape.batch + 128), (shape.steps + 2) * shape.batch)
    if shape.steps > _MOST_STEPS or largest_offset >= 2**31:
        return "one step, the weights or the number of steps is too large for the kernels' indices"
    if shape.steps < _FEWEST_STEPS:
        return unless_forced(f"under {_FEWEST_STEPS} steps do not repay preparing the weights")
    if shape.hidden <= _CUDNN_PERSISTENT_UNITS and dtype != torch.bfloat16 and not shape.packed:
        return unless_forced(
            f"cuDNN has persistent kernels for layers of up to {_CUDNN_PERSISTENT_UNITS} units"
        )
    return None


def _on_kernels(x: Tensor, state: State, weights: LayerWeights) -> bool:
    shape = Shape(x.shape[0], x.shape[1], weights.recurrent.shape[1])
    return use_kernel(kernel_obstacle(x.device, x.dtype, shape) or transform_obstacle(x, *state, *weights))


def lstm_layer(
    x: Tensor,  # (steps, batch, input)
    state: State,
    weights: LayerWeights,
) -> tuple[Tensor, State]:
    """Run one layer over all steps, in the dtype of `x`. Weights and state may be wider, and stay so."""
    if _on_kernels(x, state, weights):
        y, last = fused_layer(x.flatten(0, 1), state, weights)
        return y.unflatten(0, x.shape[:2]), last
    weights, (h, c) = weights.to(x.dtype), (part.to(x.dtype) for part in state)
    with no_autocast(x):
        if len(x) == 1:  # the cell does not repack its weights
            h, c = torch.lstm_cell(x[0], (h, c), *weights)
            y = h[None]
        else:
            given, train = [w for w in weights if w is not None], torch.is_grad_enabled()
            y, hn, cn = torch.lstm(x, (h[None], c[None]), given, len(given) == 4, 1, 0.0, train, False, False)
            h, c = hn[0], cn[0]
    return y, (h.to(state[0].dtype), c.to(state[1].dtype))


@torch.no_grad()
def trace_layer(x: Tensor, state: State, weights: LayerWeights) -> Trace:
    """Like `lstm_layer`, with every step's cell state and gates and without gradients."""
    if not _on_kernels(x, state, weights):
        with no_autocast(x):
            return _trace_by_steps(x, state, weights.to(x.dtype))
    (steps, batch, _), hidden = x.shape, weights.recurrent.shape[1]
    gates, hs, cs, _ = lstm_forward(x.flatten(0, 1), *state, *weights[:2], summed_bias(weights), None, True)
    gates = gates.view(steps, batch, 4, -1)[..., :hidden]
    gates[:, :, 1].neg_().add_(1)  # the kernels save 1 - f
    output, cell = (history[batch:, :hidden].unflatten(0, (steps, batch)) for history in (hs, cs))
    return Trace(output, cell, gates.flatten(2))


def _trace_by_steps(x: Tensor, state: State, weights: LayerWeights) -> Trace:
    """torch's LSTM shows neither gates nor cells, so this walks the steps itself, in place."""
    gates = F.linear(x, weights.input, weights.input_bias)
    if weights.recurrent_bias is not None:
        gates += weights.recurrent_bias
    output = x.new_empty(len(x), *state[0].shape)
    cell = torch.empty_like(output, dtype=at_least_fp32(x.dtype))
    h, c, recurrent = state[0].to(x.dtype), state[1].to(cell.dtype), weights.recurrent.T.contiguous()
    for sums, h_out, c_out, i, f, g, o in zip(gates, output, cell, *gates.chunk(4, 2), strict=True):
        sums.addmm_(h, recurrent)
        c = torch.mul(f.sigmoid_(), c, out=c_out).addcmul_(i.sigmoid_(), g.tanh_())
        h = torch.mul(o.sigmoid_(), c.tanh(), out=h_out)
    return Trace(output, cell, gates)
