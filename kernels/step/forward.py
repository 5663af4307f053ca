"""A step forward in one launch. A program computes both products and the gates for a tile of cells."""

import triton
import triton.language as tl

from prescient_fast.kernels.gates import cell_forward, split_gates, store_gates
from prescient_fast.kernels.step.product import tile_product, vector_product


@triton.jit
def _gate_sums(
    rows: tl.tensor,  # a pointer to each sequence's vector
    live: tl.tensor,
    weights: tl.tensor,  # (4 * H, WIDTH)
    gate: tl.tensor,  # which of its rows
    real: tl.tensor,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    DTYPE: tl.constexpr,
    TF32: tl.constexpr,
) -> tl.tensor:
    if rows.shape[0] == 1:
        sums = vector_product(rows, live, weights + gate * WIDTH, real, WIDTH, DEPTH)
    else:
        sums = tile_product(rows, live, weights + gate * WIDTH, real, 1, WIDTH, DEPTH, DTYPE, TF32)
    return sums


@triton.jit(do_not_specialize=["batch", "row", "state_row", "x_row", "x_stride", "reset_at", "reset_stride"])
def step_forward_kernel(
    x: tl.tensor,  # rows of INPUTS
    h: tl.tensor,  # (state rows, H), or None for zeros
    c: tl.tensor,
    w_input: tl.tensor,  # (4 * H, INPUTS)
    w_recurrent: tl.tensor,  # (4 * H, H)
    b_input: tl.tensor,  # (4 * H,), or None
    b_recurrent: tl.tensor,
    resets: tl.tensor,  # or None
    h_next: tl.tensor,  # (state rows, H)
    c_next: tl.tensor,
    y: tl.tensor,  # (rows, H): h again. It may be `h_next`
    cells: tl.tensor,  # (rows, H): c again, or None
    gates: tl.tensor,  # (batch, 4 * H), for the backward pass, or None
    batch: tl.tensor,
    row: tl.tensor,  # this step's first
    state_row: tl.tensor,  # this layer's first
    x_row: tl.tensor,  # the first sequence's, and the rows from one sequence to the next
    x_stride: tl.tensor,
    reset_at: tl.tensor,  # likewise
    reset_stride: tl.tensor,
    INPUTS: tl.constexpr,
    H: tl.constexpr,
    DTYPE: tl.constexpr,
    TF32: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    # Neighbouring programs read the same weights, so the cache serves all but one of them.
    row_tiles = tl.cdiv(batch, ROWS)
    sequence = tl.program_id(0) % row_tiles * ROWS + tl.arange(0, ROWS)
    first_unit = tl.program_id(0) // row_tiles * UNITS
    column = tl.arange(0, 4 * UNITS)
    gate, real = column // UNITS * H + first_unit + column % UNITS, first_unit + column % UNITS < H
    live = sequence < batch
    continued = live
    if resets is not None:
        continued &= tl.load(resets + reset_at + sequence.to(tl.int64) * reset_stride, live, 0) == 0

    x += (x_row + sequence.to(tl.int64) * x_stride) * INPUTS
    sums = _gate_sums(x, live, w_input, gate, real, INPUTS, DEPTH, DTYPE, TF32)
    if h is not None:
        state = h + (state_row + sequence) * H
        sums += _gate_sums(state, continued, w_recurrent, gate, real, H, DEPTH, DTYPE, TF32)
    if b_input is not None:
        bias = tl.load(b_input + gate, real).to(tl.float32) + tl.load(b_recurrent + gate, real).to(tl.float32)
        sums += bias[None, :]

    unit = first_unit + tl.arange(0, UNITS)[None, :]
    cell, mine = sequence[:, None] * H + unit, live[:, None] & (unit < H)
    c_before = tl.zeros((ROWS, UNITS), tl.float32)
    if c is not None:
        c_before = tl.load(c + state_row * H + cell, continued[:, None] & mine, 0.0).to(tl.float32)
    nothing = (0.0, 0.0, 0.0, 0.0)
    h_after, c_after, activated = cell_forward(split_gates(sums), nothing, nothing, c_before, False)
    tl.store(h_next + state_row * H + cell, h_after, mine)
    tl.store(c_next + state_row * H + cell, c_after, mine)
    tl.store(y + row * H + cell, h_after, mine)
    if cells is not None:
        tl.store(cells + row * H + cell, c_after, mine)
    if gates is not None:
        store_gates(gates + sequence[:, None] * (4 * H) + unit, activated, mine, H)
