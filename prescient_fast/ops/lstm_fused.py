"""One LSTM layer on the kernels, under autograd."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops import reference
from prescient_fast.ops.autograd import differentiable_gradients, needs_gradient
from prescient_fast.ops.lstm_passes import lstm_backward, lstm_forward
from prescient_fast.ops.packing import Packing
from prescient_fast.ops.reference import LayerWeights, State


def fused_layer(
    x: Tensor,  # (rows, input), in time order
    state: State,
    weights: LayerWeights,
    packing: Packing | None = None,  # None if every sequence has every step
) -> tuple[Tensor, State]:
    """Each row's h, in the dtype of `x`, and each sequence's last state, in the dtypes of `state`."""
    inputs = (x, *state, weights.input, weights.recurrent, summed_bias(weights))
    if needs_gradient(*inputs):
        y, h, c = _Layer.apply(packing, *inputs)
    else:
        _, hs, _, c = lstm_forward(*inputs, packing.starts if packing else None, False)
        y, h, c = _results(hs, c, state, packing)
    return y, (h, c)


def summed_bias(weights: LayerWeights) -> Tensor | None:
    biases = [bias for bias in (weights.input_bias, weights.recurrent_bias) if bias is not None]
    return sum(biases[1:], biases[0].float()) if biases else None


def _results(hs: Tensor, c: Tensor, state: State, packing: Packing | None) -> tuple[Tensor, Tensor, Tensor]:
    batch, hidden = state[0].shape
    y = hs[batch:, :hidden].contiguous()
    h = (y[packing.last] if packing else y[-batch:]).to(state[0].dtype, copy=True)
    c = c[:, :hidden].to(state[1].dtype).contiguous()
    # New tensor objects: autograd forbids changing a view in place, and `torch.compile` in 2.11 loses
    # the gradient of a result that is also an intermediate.
    return y.detach(), h.detach(), c.detach()


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, packing: Packing | None, x: Tensor, h: Tensor, c: Tensor, *weights: Any) -> Any:
        *saved, c_last = lstm_forward(x, h, c, *weights, packing.starts if packing else None, True)
        ctx.save_for_backward(x, h, c, *weights, *saved)
        ctx.packing = packing
        return _results(saved[1], c_last, (h, c), packing)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        x, h, c, w_input, w_recurrent, bias, *saved = ctx.saved_tensors
        batch, hidden = h.shape
        starts, before = ctx.packing[:2] if ctx.packing else (None, None)
        if torch.is_grad_enabled():
            sizes = [batch] * (len(x) // batch) if starts is None else starts.diff().tolist()

            def naive(x: Tensor, h: Tensor, c: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
                return reference.lstm_rows(x, sizes, (h, c), LayerWeights(*weights))

            return None, *differentiable_gradients(naive, (x, h, c, w_input, w_recurrent, bias), upstream)
        needed = ctx.needs_input_grad[1:]
        wanted = [needed[0], *needed[3:]]
        dx, dh, dc, *others = lstm_backward(x, w_input, w_recurrent, saved, upstream, starts, before, wanted)
        gradients = (dx, dh[:, :hidden], dc[:, :hidden], *others)  # autograd casts each to its input's dtype
        return None, *(gradient if need else None for gradient, need in zip(gradients, needed, strict=True))
