"""One tile of a product of half-precision operands, each perhaps split in two for fp32's accuracy."""

import triton
import triton.language as tl

from prescient_fast.kernels.dot import dot_of_halves
from prescient_fast.kernels.head.halves import SIDE
from prescient_fast.kernels.loops import loop


@triton.jit
def _load_block(
    Matrix: tl.tensor, pitch: tl.tensor, low: tl.tensor, start: tl.tensor, term: tl.tensor,
    TURNED: tl.constexpr, TILE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """(SIDE, depth) from row `low` on. The terms run along the matrix's rows, or down them if TURNED."""
    top, left = (low + term, start) if TURNED else (low + start, term)
    if TILE.descriptors:
        block = Matrix.load([top, left])
    else:
        rows = top + tl.arange(0, TILE.depth if TURNED else SIDE)[:, None]
        columns = left + tl.arange(0, SIDE if TURNED else TILE.depth)[None, :]
        block = tl.load(Matrix + rows.to(tl.int64) * pitch + columns, columns < pitch, 0.0)
    return block.T if TURNED else block


@triton.jit
def product_tile(
    A: tl.tensor, a_pitch: tl.tensor, a_low: tl.tensor,  # `low` is the row where the low half begins
    B: tl.tensor, b_pitch: tl.tensor, b_low: tl.tensor,
    first_term: tl.tensor, end_term: tl.tensor,
    A_TURNED: tl.constexpr, B_TURNED: tl.constexpr, TILE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The tile of `A @ B.T` that the first two program ids name."""
    top, left = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for term in loop(first_term, end_term, TILE.depth):
        a = _load_block(A, a_pitch, 0, top, term, A_TURNED, TILE)
        b = _load_block(B, b_pitch, 0, left, term, B_TURNED, TILE).T
        if TILE.split:
            low = _load_block(A, a_pitch, a_low, top, term, A_TURNED, TILE)
            total += dot_of_halves(a, low, b, _load_block(B, b_pitch, b_low, left, term, B_TURNED, TILE).T)
        else:
            total = tl.dot(a, b, total)
    return total


@triton.jit(do_not_specialize=["terms_each"])
def head_product_kernel(
    A: tl.tensor, B: tl.tensor,
    Parts: tl.tensor,  # (parts, rows, columns) fp32, which add up to the product
    a_pitch: tl.tensor, terms: tl.tensor, terms_each: tl.tensor, columns: tl.tensor,
    A_TURNED: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """`A @ B` for split operands, or `A.T @ B`. cuBLAS would truncate the whole length of each sum."""
    height, first = tl.num_programs(0) * SIDE, tl.program_id(2) * terms_each * SIDE
    a_low = terms if A_TURNED else height
    end = tl.minimum(first + terms_each * SIDE, terms)
    total = product_tile(A, a_pitch, a_low, B, columns, terms, first, end, A_TURNED, True, TILE)
    rows = tl.program_id(2) * height + tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    own = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(Parts + rows.to(tl.int64) * columns + own, total, own < columns)
