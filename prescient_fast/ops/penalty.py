"""The two activation penalties of Merity et al. (2018): on size, and on change from step to step."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv
from prescient_fast.ops.autograd import differentiable_gradients, in_memory, needs_reference
from prescient_fast.ops.precision import at_least_fp32
from prescient_fast.ops.small_kernels import drawn_like, kernels_of, launcher, runs_on_kernel


def activation_penalty(output: Tensor, dropped: Tensor, alpha: float, beta: float) -> Tensor:
    """`alpha * mean(dropped²) + beta * mean(diff(output)²)`, in at least fp32. Both are (steps, ...).

    A single step has no change to penalise.
    """

    def sample(generator: torch.Generator) -> tuple[Any, ...]:
        return drawn_like(output, generator, 5, 560), drawn_like(dropped, generator, 5, 560), 2.0, 1.0

    both = _Penalty.apply, reference
    fused = output.shape == dropped.shape and runs_on_kernel("penalty", (output, dropped), None, both, sample)
    return (_Penalty.apply if fused else reference)(output, dropped, alpha, beta)


def reference(output: Tensor, dropped: Tensor, alpha: float, beta: float) -> Tensor:
    dtype = at_least_fp32(output.dtype)
    change = output.to(dtype).diff(dim=0)
    return alpha * dropped.to(dtype).square().mean() + beta / max(change.numel(), 1) * change.square().sum()


class _Penalty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, dropped: Tensor, alpha: float, beta: float) -> Tensor:
        ctx.save_for_backward(output, dropped)
        kernels, size = kernels_of("penalty"), output.numel()
        step = size // output.shape[0]
        ctx.weights, ctx.grid = (alpha, beta), (cdiv(size, kernels.BLOCK.value),)
        ctx.numbers = size, step, alpha / size, beta / max(size - step, 1)
        parts = output.new_empty(ctx.grid, dtype=torch.float32)
        launcher(kernels.penalty_kernel)(
            ctx.grid, output.contiguous(), dropped.contiguous(), parts, *ctx.numbers
        )
        return parts.sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if needs_reference([upstream]):
            naive = differentiable_gradients(
                lambda *x: [reference(*x, *ctx.weights)], ctx.saved_tensors, [upstream]
            )
            return *naive, None, None
        inputs = [t.contiguous() for t in ctx.saved_tensors]
        gradients = [torch.empty_like(t) for t in inputs]
        launcher(kernels_of("penalty").penalty_backward_kernel)(
            ctx.grid, *inputs, in_memory(upstream), *gradients, *ctx.numbers
        )
        return *gradients, None, None
