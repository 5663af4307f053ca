"""Numbers held in half precision: their range, their split into two halves, and their place in a chunk."""

import triton
import triton.language as tl

from prescient_fast.kernels.head import tile

SIDE, BAND, RANGE_PARTS = (tl.constexpr(size) for size in (tile.SIDE, tile.BAND, tile.RANGE_PARTS))
HEADROOM = tl.constexpr(2.0**14)  # the largest value is stored at about this size, far from fp16's subnormals
INFINITY = tl.constexpr(float("inf"))
LOWEST = tl.constexpr(-3.0e38)  # a finite maximum for a tile of -inf, which keeps NaN out
LOG2E = tl.constexpr(1.4426950408889634)


@triton.jit
def power_of_two_below(x: tl.tensor) -> tl.tensor:
    return (x.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)


@triton.jit
def unit_for(largest: tl.tensor) -> tl.tensor:
    """The power of two in whose units values up to `largest` make the best use of fp16's range."""
    return power_of_two_below(tl.maximum(largest, 2.0**-100)) * (1 / HEADROOM)


@triton.jit
def finite_size(x: tl.tensor) -> tl.tensor:
    """An Inf or a NaN must spoil only its own row, so it has no say in the range."""
    return tl.where(tl.abs(x) < INFINITY, tl.abs(x), 0.0)


@triton.jit
def as_stored(x: tl.tensor, dtype: tl.constexpr, SPLIT: tl.constexpr) -> tl.tensor:
    high = x.to(dtype).to(tl.float32)
    return high + (x - high).to(dtype).to(tl.float32) if SPLIT else high


@triton.jit
def locate(local: tl.tensor, first: tl.tensor, size: tl.tensor, padded: tl.tensor) -> tl.tuple:
    """For a chunk's rows: each one's group, its number among the caller's rows, and whether it is one."""
    group, within = (first + local) // padded, (first + local) % padded
    return group, group.to(tl.int64) * size + within, within < size


@triton.jit
def logit_unit(TILE: tl.constexpr) -> tl.tensor:
    """Logits are held in bits, which saves a multiplication. In fp32 that would cost a visible rounding."""
    return 1.0 if TILE.scaled else LOG2E


@triton.jit
def exponential(logits: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    return tl.exp2(logits * LOG2E if TILE.scaled else logits)
