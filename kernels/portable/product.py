"""How portable programs multiply rows by weights. Where `TILE.split`, both have a high and a low half."""

import triton
import triton.language as tl

from prescient_fast.kernels.dot import dot_of_halves


@triton.jit
def _load_weights(pointers: tl.tensor, low: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return (tl.load(pointers), tl.load(pointers + low)) if TILE.split else (tl.load(pointers),)


@triton.jit
def hold_weights(pointers: tl.tensor, low: tl.tensor, TERMS: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """A tuple of (outputs, depth) blocks, empty if they are streamed. Loaded once, they stay on chip."""
    held = ()
    if TILE.stages == 1:
        for k in tl.static_range(TERMS // TILE.depth):
            held = held + (_load_weights(pointers + k * TILE.depth, low, TILE),)
    return held


@triton.jit
def _load_rows(pointers: tl.tensor, live: tl.tensor, low: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    # Other programs wrote them, so they must not come from this one's L1.
    halves = (tl.trans(tl.load(pointers, live, 0.0, cache_modifier=".cg")),)
    if TILE.split:
        halves = halves + (tl.trans(tl.load(pointers + low, live, 0.0, cache_modifier=".cg")),)
    return halves


@triton.jit
def _add(total: tl.tensor, weights: tl.tuple, rows: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    if TILE.split:
        total += dot_of_halves(weights[0], weights[1], rows[0], rows[1])
    else:
        total = tl.dot(weights[0], rows[0], total, input_precision="ieee")
    return total


@triton.jit
def multiply(
    rows: tl.tensor, live: tl.tensor, weights: tl.tensor, held: tl.tuple,
    lows: tl.tuple,  # how far on the rows' and the weights' low halves lie
    TERMS: tl.constexpr, TILE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """(rows, outputs) = (rows, TERMS) @ weights (outputs, TERMS).T, from pointers to first blocks."""
    total = tl.zeros((weights.shape[0], rows.shape[0]), tl.float32)  # weights on the 64-row side of wgmma
    if TILE.stages == 1:
        blocks = ()
        for k in tl.static_range(TERMS // TILE.depth):  # all loads in flight before the first dot
            blocks = blocks + (_load_rows(rows + k * TILE.depth, live, lows[0], TILE),)
        for k in tl.static_range(TERMS // TILE.depth):
            total = _add(total, held[k], blocks[k], TILE)
    else:
        for k in range(TERMS // TILE.depth):
            block = _load_rows(rows + k * TILE.depth, live, lows[0], TILE)
            total = _add(total, _load_weights(weights + k * TILE.depth, lows[1], TILE), block, TILE)
    return tl.trans(total)


@triton.jit(do_not_specialize=["count"])
def input_product(
    Gates: tl.tensor, Operands: tl.tensor, Weights: tl.tensor, count: tl.tensor,
    C: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """For split operands, whose sums cuBLAS would truncate along their whole length."""
    OUTPUTS: tl.constexpr = 4 * TILE.units
    block, part = tl.program_id(0) // (C.gates // OUTPUTS), tl.program_id(0) % (C.gates // OUTPUTS)
    rows = (block.to(tl.int64) * TILE.rows + tl.arange(0, TILE.rows))[:, None]
    outputs, terms = part * OUTPUTS + tl.arange(0, OUTPUTS), tl.arange(0, TILE.depth)[None, :]
    inputs = Operands + rows * C.pitch + C.width + terms
    weights = Weights + outputs[:, None] * C.terms + terms
    lows = (tl.constexpr(C.total), tl.constexpr(C.gates * C.terms))
    gates = multiply(inputs, rows < count, weights, (), lows, C.terms, TILE)
    tl.store(Gates + rows * C.gates + outputs[None, :], gates, rows < count)
