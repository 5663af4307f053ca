"""Dropout with one mask for all steps. The noise comes from torch, whose generator a CUDA graph advances."""

import triton
import triton.language as tl

BLOCK, STEPS = tl.constexpr(1024), tl.constexpr(4)


@triton.jit
def keep_factors(Noise: tl.tensor, inside: tl.tensor, p: tl.tensor) -> tl.tensor:
    return tl.where(tl.load(Noise, inside, 0.0) >= p, 1 / (1 - p), 0.0)


@triton.jit(do_not_specialize=["steps"])
def locked_dropout_kernel(
    X: tl.tensor, Noise: tl.tensor, Y: tl.tensor, steps: tl.tensor, size: tl.tensor, p: tl.tensor
) -> None:
    """X and Y are (steps, size), and Noise is (size,)."""
    blocks = tl.cdiv(size, BLOCK)
    within = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)[None, :]
    step = tl.program_id(0) // blocks * STEPS + tl.arange(0, STEPS)[:, None]
    at, inside = step.to(tl.int64) * size + within, (step < steps) & (within < size)
    tl.store(Y + at, tl.load(X + at, inside) * keep_factors(Noise + within, within < size, p), inside)
