"""One tile of a matrix product whose operands are read where they lie, at any size and in any dtype."""

import triton
import triton.language as tl

from prescient_fast.kernels.dot import operand


@triton.jit
def add_turn(
    total: tl.tensor,  # (M, N), fp32
    a: tl.tensor,  # (M,): a pointer to the start of each row of the left operand
    a_live: tl.tensor,
    a_stride: tl.tensor,  # along a row
    b: tl.tensor,  # (N,): likewise, the columns of the right operand
    b_live: tl.tensor,
    b_stride: tl.tensor,
    k: tl.tensor,  # this turn's places along them
    length: tl.tensor,
    DTYPE: tl.constexpr,
    TF32: tl.constexpr,
) -> tl.tensor:
    """Without TF32, fp32 operands are split in two, for three products on the tensor cores."""
    left = tl.load(a[:, None] + k[None, :] * a_stride, a_live[:, None] & (k < length)[None, :], 0.0)
    right = tl.load(b[None, :] + k[:, None] * b_stride, b_live[None, :] & (k < length)[:, None], 0.0)
    left, right = operand(left.to(DTYPE), TF32), operand(right.to(DTYPE), TF32)
    if tl.float32 == DTYPE:
        total = tl.dot(left, right, total, input_precision="tf32" if TF32 else "tf32x3")
    else:
        total = tl.dot(left, right, total)
    return total


@triton.jit
def tile_product(
    a: tl.tensor,
    a_live: tl.tensor,
    b: tl.tensor,
    b_live: tl.tensor,
    B_STRIDE: tl.constexpr,
    LENGTH: tl.constexpr,
    DEPTH: tl.constexpr,
    DTYPE: tl.constexpr,
    TF32: tl.constexpr,
) -> tl.tensor:
    """All the turns, for a left operand whose rows are contiguous."""
    total = tl.zeros((a.shape[0], b.shape[0]), tl.float32)
    for start in range(0, LENGTH, DEPTH):
        k = start + tl.arange(0, DEPTH)
        total = add_turn(total, a, a_live, 1, b, b_live, B_STRIDE, k, LENGTH, DTYPE, TF32)
    return total


@triton.jit
def vector_product(
    a: tl.tensor,
    a_live: tl.tensor,
    b: tl.tensor,
    b_live: tl.tensor,
    LENGTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """`tile_product` for one contiguous row. Memory sets its pace, so every thread loads and none waits."""
    total = tl.zeros((b.shape[0], DEPTH), tl.float32)
    for start in range(0, LENGTH, DEPTH):
        k = start + tl.arange(0, DEPTH)[None, :]
        vector = tl.load(a[:, None] + k, a_live[:, None] & (k < LENGTH), 0.0)
        matrix = tl.load(b[:, None] + k, b_live[:, None] & (k < LENGTH), 0.0)
        total += vector.to(tl.float32) * matrix.to(tl.float32)
    return tl.sum(total, 1)[None, :]
