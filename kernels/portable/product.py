"""How portable programs multiply each other's state by their weights."""

import triton
import triton.language as tl


@triton.jit
def hold_weights(pointers: tl.tensor, TERMS: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """A tuple of (outputs, depth) blocks, empty if they are streamed. Loaded once, they stay on chip."""
    held = ()
    if TILE.stages == 1:
        for k in tl.static_range(TERMS // TILE.depth):
            held = held + (tl.load(pointers + k * TILE.depth),)
    return held


@triton.jit
def _load_state(pointers: tl.tensor, live: tl.tensor) -> tl.tensor:
    # Other programs wrote it, so it must not come from this one's L1.
    return tl.trans(tl.load(pointers, live, 0.0, cache_modifier=".cg"))


@triton.jit
def multiply(
    state: tl.tensor,
    live: tl.tensor,
    weights: tl.tensor,
    held: tl.tuple,
    TERMS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """(rows, outputs) = state (rows, TERMS) @ weights (outputs, TERMS).T, from pointers to first blocks."""
    total = tl.zeros((weights.shape[0], state.shape[0]), tl.float32)  # weights on the 64-row side of wgmma
    if TILE.stages == 1:
        blocks = ()
        for k in tl.static_range(TERMS // TILE.depth):  # all loads in flight before the first dot
            blocks = blocks + (_load_state(state + k * TILE.depth, live),)
        for k in tl.static_range(TERMS // TILE.depth):
            total = tl.dot(held[k], blocks[k], total, input_precision="ieee")
    else:
        for k in range(TERMS // TILE.depth):
            block = _load_state(state + k * TILE.depth, live)
            total = tl.dot(tl.load(weights + k * TILE.depth), block, total, input_precision="ieee")
    return tl.trans(total)
