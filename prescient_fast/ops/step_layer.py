"""One step of one layer on the Step kernels, under autograd. Its time is mostly this Python's."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import Gpu
from prescient_fast.ops.autograd import differentiable_gradients, in_memory, needs_reference
from prescient_fast.ops.reference import lstm_stack
from prescient_fast.ops.stack import LayerWeights, Sequences, Stack

if TYPE_CHECKING:
    from prescient_fast.kernels.step.launches import StepKernels


@lru_cache(1024)
def step_kernels(
    batch: int, inputs: int, hidden: int, dtype: torch.dtype, tf32: bool, gpu: Gpu
) -> "StepKernels":
    from prescient_fast.kernels.step.launches import StepKernels

    return StepKernels(batch, inputs, hidden, dtype, tf32, gpu)


def in_rows(x: Tensor, batch: int) -> tuple[Tensor, int, int]:
    """`x` as the kernels can read it, with the rows from one step to the next and from one sequence."""
    if not x.is_contiguous():
        *strides, along = x.stride()
        width = x.shape[-1]
        if along == 1 and not (strides[0] % width or strides[-1] % width):
            return x, strides[0] // width, strides[-1] // width
    return x.contiguous(), batch, 1


def contiguous(tensors: Any) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


class StepLayer(NamedTuple):
    """Its tensors are x, h, c, the two matrices and the two biases. The state or the biases may be None."""

    kernels: "StepKernels"
    shape: tuple[int, ...]  # of each result: batch × hidden values
    state_dtype: torch.dtype
    with_output: bool  # h a second time, after h and c: a layer's output is a tensor of its own

    def forward(self, x: Tensor, *others: Tensor | None, gates: Tensor | None = None) -> tuple[Tensor, ...]:
        kernels, shape, state_dtype, with_output = self
        x, _, stride = in_rows(x, kernels.batch)
        y = h = x.new_empty(shape, dtype=state_dtype)
        c = torch.empty_like(h)
        if with_output:
            y = x.new_empty(shape, dtype=kernels.dtype)
        places = (kernels.batch, 0, 0, 0, stride, 0, 0)
        kernels.forward(kernels.forward_grid, x, *contiguous(others), None, h, c, y, None, gates, *places)
        return (h, c, y) if with_output else (h, c)

    def differentiable(self, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        return _Step.apply(self, *tensors)

    def reference(self, x: Tensor, h: Any, c: Any, *weights: Any) -> tuple[Tensor, ...]:
        rows = (1, self.kernels.batch, -1)
        state = None if h is None else (h.reshape(rows), c.reshape(rows))
        stack = Stack([LayerWeights(*weights)], 1, self.kernels.dtype, self.state_dtype)
        outputs, _, last = lstm_stack(Sequences(x.reshape(rows)), state, stack)
        return tuple(result.view(self.shape) for result in (*last, *outputs[: self.with_output]))


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: StepLayer, x: Tensor, *others: Tensor | None) -> Any:
        gates = x.new_empty(4 * layer.kernels.batch * layer.kernels.hidden, dtype=layer.kernels.dtype)
        ctx.save_for_backward(gates, x, *others)
        ctx.set_materialize_grads(False)
        ctx.layer = layer
        return layer.forward(x, *others, gates=gates)

    @staticmethod
    def backward(ctx: Any, dh: Tensor | None, dc: Tensor | None, dy: Tensor | None = None) -> Any:
        (gates, *given), layer, needed = ctx.saved_tensors, ctx.layer, ctx.needs_input_grad[1:]
        upstream, kernels = (dh, dc, dy), layer.kernels
        if dh is None and dc is None and dy is None:
            return (None,) * 8
        if needs_reference(upstream):
            return None, *differentiable_gradients(layer.reference, given, upstream[: 2 + layer.with_output])
        upstream = (in_memory(dh), in_memory(dc), in_memory(dy))
        either_bias = needed[5] or needed[6]
        wanted = (*needed[:5], either_bias, either_bias)
        found = [t.new_empty(t.shape) if want else None for t, want in zip(given, wanted, strict=True)]
        (x, _, stride), (h, c, *weights) = in_rows(given[0], kernels.batch), contiguous(given[1:5])
        strides = [n for t in upstream for n in ((0, 0) if t is None else (0, *t.stride())[-2:])]
        d_gates = torch.empty_like(gates)
        kernels.gates(kernels.gates_grid, gates, c, *upstream, d_gates, found[2], kernels.batch, *strides)
        kernels.products((d_gates, x, h, *weights), found[:2] + found[3:], stride)
        return None, *found  # autograd drops a bias's gradient that it did not ask for
