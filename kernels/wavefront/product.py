"""One block of a feeder's matrix product, in Gluon, for sm_80 and later. `FEED` is a `FeederTile`."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from prescient_fast.kernels.gluon_tools import grid_of
from prescient_fast.kernels.staging.blocks import load_rows


@gluon.constexpr_function
def rows_layout(columns: int, warps: int) -> gl.BlockedLayout:
    """Eight neighbours to a thread."""
    return gl.BlockedLayout([1, 8], [256 // columns, columns // 8], [warps, 1], [1, 0])


@gluon.constexpr_function
def _swizzled(columns: int) -> gl.SwizzledSharedLayout:
    return gl.SwizzledSharedLayout(8, max(1, 64 // columns), min(8, columns // 8), [1, 0])


@gluon.jit
def _load_weights(Weights: gl.tensor, gate: gl.tensor, term: gl.tensor, FEED: gl.constexpr) -> gl.tensor:
    """A block of the input weights, from that gate and that term on."""
    GATES: gl.constexpr = FEED.depth if FEED.backward else FEED.columns
    TERMS: gl.constexpr = FEED.columns if FEED.backward else FEED.depth
    gates, terms = grid_of(GATES, TERMS, rows_layout(TERMS, FEED.warps))
    gates, terms = gate + gates, term + terms
    return gl.load(Weights + gates * FEED.terms + terms, (gates < 4 * FEED.width) & (terms < FEED.terms), 0.0)


@gluon.jit
def _load_blocks(operands: gl.tuple, k: gl.tensor, FEED: gl.constexpr) -> gl.tuple:
    source, inverse, Weights, column = operands
    columns = k + grid_of(FEED.rows, FEED.depth, rows_layout(FEED.depth, FEED.warps))[1]
    left = load_rows(source, columns, 4 * FEED.width if FEED.backward else FEED.hidden) * inverse
    right = _load_weights(Weights, k if FEED.backward else column, column if FEED.backward else k, FEED)
    return left.to(right.dtype), right, columns


@gluon.jit
def multiply(operands: gl.tuple, copies: gl.tuple, FEED: gl.constexpr) -> gl.tensor:
    """(rows, columns) in fp32, in `rows_layout`.

    `operands` are the rows, as `load_rows` takes them, their factor, the weights and the first column. With
    `copies`, which are pointers and a mask, the rows are also stored as they were multiplied.
    """
    mma: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [FEED.warps // 2, 2], [16, 8])
    left, right, columns = _load_blocks(operands, 0, FEED)
    lefts = gl.allocate_shared_memory(left.dtype, left.shape, _swizzled(left.shape[1]))
    rights = gl.allocate_shared_memory(right.dtype, right.shape, _swizzled(right.shape[1]))
    total = gl.zeros((gl.constexpr(FEED.rows), gl.constexpr(FEED.columns)), gl.float32, mma)
    for k in range(0, 4 * FEED.width if FEED.backward else FEED.terms, FEED.depth):
        lefts.store(left)
        rights.store(right)
        if copies is not None:
            gl.store(copies[0] + columns, left, copies[1] & (columns < FEED.terms))
        a = lefts.load(gl.DotOperandLayout(0, mma, 2))
        b = (rights if FEED.backward else rights.permute((1, 0))).load(gl.DotOperandLayout(1, mma, 2))
        left, right, columns = _load_blocks(operands, k + FEED.depth, FEED)  # in flight during the product
        total = mma_v2(a, b, total)
    return gl.convert_layout(total, rows_layout(FEED.columns, FEED.warps))
