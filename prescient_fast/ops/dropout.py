"""Dropout with one mask for each sequence, which every step shares."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv
from prescient_fast.ops.autograd import in_memory, needs_reference
from prescient_fast.ops.precision import at_least_fp32
from prescient_fast.ops.small_kernels import drawn_like, kernels_of, launcher, runs_on_kernel


def locked_dropout(x: Tensor, p: float) -> Tensor:
    """For `x` shaped (steps, ...). With `p` at 0 it is `x` itself, and nothing is drawn."""
    if not p:
        return x

    def sample(generator: torch.Generator) -> tuple[Any, ...]:
        return drawn_like(x, generator, 5, 1200), torch.rand(1200, generator=generator, device=x.device), 0.3

    fused = runs_on_kernel("dropout", (x,), None, (_Dropout.apply, reference), sample)
    noise = torch.rand(x.shape[1:], device=x.device, dtype=torch.float32)
    return (_Dropout.apply if fused else reference)(x, noise, float(p))


def reference(x: Tensor, noise: Tensor, p: float) -> Tensor:
    return (x * keep_factors(noise, p, x.dtype)).to(x.dtype)


def keep_factors(noise: Tensor, p: float, dtype: torch.dtype) -> Tensor:
    return (noise >= p).to(at_least_fp32(dtype)) * (1 / (1 - p) if p < 1 else 0.0)


def _masked(x: Tensor, noise: Tensor, p: float) -> Tensor:
    kernels, x = kernels_of("dropout"), x.contiguous()
    y, steps, size = torch.empty_like(x), x.shape[0], noise.numel()
    programs = cdiv(size, kernels.BLOCK.value) * cdiv(steps, kernels.STEPS.value)
    launcher(kernels.locked_dropout_kernel)((programs,), x, noise, y, steps, size, p)
    return y


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, noise: Tensor, p: float) -> Tensor:
        ctx.save_for_backward(noise)
        ctx.p = p
        return _masked(x, noise, p)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (noise,) = ctx.saved_tensors
        if needs_reference([upstream]):
            return reference(upstream, noise, ctx.p), None, None
        return _masked(in_memory(upstream), noise, ctx.p), None, None
