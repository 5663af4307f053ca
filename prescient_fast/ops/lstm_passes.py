"""A layer's forward and backward pass as two operators: the recurrence kernel and the products around it.

Sizes are padded here, so callers see only their own. `x` sets the dtype of the products.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from prescient_fast.ops.autograd import register
from prescient_fast.ops.precision import aligned, fit, product, tf32_in_lstm

if TYPE_CHECKING:
    from prescient_fast.kernels.tiles import Plan


def padded_size(hidden: int) -> int:
    """The layer's width inside the kernels. The added units have zero weights, and stay at zero."""
    return 32 if hidden <= 32 else 64 if hidden <= 64 else aligned(hidden, 128)


def uses_tf32(x: Tensor, batch: int, hidden: int) -> bool:
    """Not where torch may keep to fp32: in its cell, and in cuDNN's small products."""
    return len(x) > batch >= 8 and hidden > 128 and tf32_in_lstm(x)


def plan_for(x: Tensor, batch: int, hidden: int) -> "Plan":
    from prescient_fast.kernels.tiles import describe, plan_recurrence

    tf32 = uses_tf32(x, batch, hidden)
    return plan_recurrence(batch, padded_size(hidden), x.itemsize, tf32, describe(x.device))


def _fit_gates(matrix: Tensor, hidden: int, columns: int, dtype: torch.dtype) -> Tensor:
    """Crops or pads each gate's block of a (4 * some width, some columns) matrix."""
    return fit(matrix.unflatten(0, (4, -1)), (4, hidden, columns), dtype).view(4 * hidden, columns)


def _lstm_forward(
    x: Tensor,  # (rows, input)
    h: Tensor,  # (batch, hidden)
    c: Tensor,
    w_input: Tensor,
    w_recurrent: Tensor,
    bias: Tensor | None,  # (4 * hidden,) fp32
    starts: Tensor | None,  # see `Packing`
    save: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gates, the histories of h and c, and the last c, all padded. See `kernels.timeline.Forward`."""
    from prescient_fast.kernels.recurrence import Forward, Timeline, run_recurrence

    (rows, inputs), (batch, hidden) = x.shape, h.shape
    width, inputs = padded_size(hidden), aligned(inputs)
    w_input = _fit_gates(w_input, width, inputs, x.dtype)
    gates = product(fit(x, (rows, inputs), x.dtype), w_input.T, x.dtype, uses_tf32(x, batch, hidden))
    if width > hidden:  # an infinite input would leave NaN here, and from here in every unit
        gates.view(rows, 4, width)[:, :, hidden:].zero_()
    bias = x.new_zeros(4, hidden, dtype=torch.float32) if bias is None else bias.reshape(4, hidden)
    hs = x.new_empty(batch + rows, width)
    hs[:batch] = fit(h, (batch, width), h.dtype)
    c_last = fit(c, (batch, width), torch.float32, copy=True)
    cs = c_last.new_empty(batch + rows if save else 0, width)
    if save:
        cs[:batch] = c_last
    w_recurrent, bias = _fit_gates(w_recurrent, width, width, x.dtype), fit(bias, (4, width), torch.float32)
    tensors = Forward(gates, w_recurrent, bias, hs, cs if save else None, c_last)
    run_recurrence(tensors, Timeline.of(starts, rows, batch), plan_for(x, batch, hidden))
    return gates, hs, cs, c_last


def _forward_shapes(x: Tensor, h: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    rows, batch, width, save = x.shape[0], h.shape[0], padded_size(h.shape[1]), rest[-1]
    cells = [x.new_empty(count, width, dtype=torch.float32) for count in (batch + rows if save else 0, batch)]
    return x.new_empty(rows, 4 * width), x.new_empty(batch + rows, width), *cells


def _lstm_backward(
    x: Tensor,
    w_input: Tensor,
    w_recurrent: Tensor,
    saved: list[Tensor],  # the gates and both histories
    upstream: list[Tensor],  # the gradients of the output, the last h and the last c
    starts: Tensor | None,
    before: Tensor | None,  # see `Packing`
    wanted: list[bool],  # x, w_input, w_recurrent, bias
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of x, h, c, both matrices and the bias. One that is not wanted is empty."""
    from prescient_fast.kernels.recurrence import Backward, Timeline, run_recurrence

    (gates, hs, cs), (dy, *d_last) = saved, upstream
    (rows, inputs), (batch, hidden), width = x.shape, d_last[0].shape, hs.shape[1]
    tf32 = uses_tf32(x, batch, hidden)
    dh, dc = (fit(gradient, (batch, width), torch.float32, copy=True) for gradient in d_last)
    transposed = fit(w_recurrent.T.unflatten(1, (4, hidden)), (width, 4, width), x.dtype)
    d_gates = torch.empty_like(gates)
    tensors = Backward(gates, transposed, cs, fit(dy, (rows, width), x.dtype), d_gates, dh, dc)
    run_recurrence(tensors, Timeline.of(starts, rows, batch), plan_for(x, batch, hidden))
    del tensors, transposed

    def weight_gradient(weight: Tensor, operand: Tensor) -> Tensor:
        padded = product(d_gates.T, operand, weight.dtype, tf32)
        return _fit_gates(padded, hidden, weight.shape[1], weight.dtype)

    dx, d_input, d_recurrent, d_bias = (x.new_empty(0) for _ in wanted)
    if wanted[0]:
        dx = product(d_gates, _fit_gates(w_input, width, aligned(inputs), x.dtype), x.dtype, tf32)
        dx = fit(dx, (rows, inputs), x.dtype)
    if wanted[1]:
        d_input = weight_gradient(w_input, fit(x, (rows, aligned(inputs)), x.dtype))
    if wanted[2]:
        d_recurrent = weight_gradient(w_recurrent, hs[:rows] if before is None else hs[before])
    if wanted[3]:
        d_bias = d_gates.sum(0, dtype=torch.float32).view(4, width)[:, :hidden].flatten()
    return dx, dh, dc, d_input, d_recurrent, d_bias


def _backward_shapes(x: Tensor, w_input: Tensor, w_recurrent: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    (_, _, cs), (_, dh, _), _, _, wanted = rest
    like = (x, w_input, w_recurrent, cs.new_empty(w_input.shape[0]))
    dx, *others = (
        t.new_empty(t.shape) if want else x.new_empty(0) for t, want in zip(like, wanted, strict=True)
    )
    return dx, cs.new_empty(dh.shape[0], cs.shape[1]), cs.new_empty(dh.shape[0], cs.shape[1]), *others


lstm_forward = register(_lstm_forward, _forward_shapes)
lstm_backward = register(_lstm_backward, _backward_shapes)
