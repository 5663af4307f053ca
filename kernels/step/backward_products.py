"""The second launch of a step backward: all four products, and the sum for the biases.

Loops over the batch are `while` loops, since Triton 3.6's interpreter cannot take the range of a tensor.
"""

import triton
import triton.language as tl

from prescient_fast.kernels.step.product import add_turn, tile_product


@triton.jit
def _place(program: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """The rows and columns of a program's tile."""
    ACROSS: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    return program // ACROSS * ROWS + tl.arange(0, ROWS), program % ACROSS * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _operand_gradient(
    program: tl.tensor,
    d_gates: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    batch: tl.tensor,
    G: tl.constexpr,
    WIDTH: tl.constexpr,
    TF32: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`out = d_gates @ weights`."""
    DTYPE: tl.constexpr = d_gates.dtype.element_ty
    row, column = _place(program, WIDTH, TILE[0], TILE[1])
    live, real = row < batch, column < WIDTH
    tile = tile_product(d_gates + row * G, live, weights + column, real, WIDTH, G, TILE[2], DTYPE, TF32)
    tl.store(out + row[:, None] * WIDTH + column[None, :], tile, live[:, None] & real[None, :])


@triton.jit
def _weight_gradient(
    program: tl.tensor,
    d_gates: tl.tensor,
    given: tl.tensor,  # (batch, WIDTH), or None for zeros
    stride: tl.tensor,
    out: tl.tensor,
    batch: tl.tensor,
    G: tl.constexpr,
    WIDTH: tl.constexpr,
    TF32: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`out = d_gates.T @ given`."""
    DTYPE: tl.constexpr = d_gates.dtype.element_ty
    row, column = _place(program, WIDTH, TILE[0], TILE[1])
    live, real = row < G, column < WIDTH
    tile, start = tl.zeros((row.shape[0], column.shape[0]), tl.float32), 0
    if given is not None:
        while start < batch:
            k = start + tl.arange(0, TILE[2])
            tile = add_turn(tile, d_gates + row, live, G, given + column, real, stride, k, batch, DTYPE, TF32)
            start += TILE[2]
    tl.store(out + row[:, None] * WIDTH + column[None, :], tile, live[:, None] & real[None, :])


@triton.jit
def _bias_gradients(
    gate: tl.tensor,
    d_gates: tl.tensor,
    outs: tl.tuple,
    batch: tl.tensor,
    G: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    total, start = tl.zeros((DEPTH, gate.shape[0]), tl.float32), 0
    while start < batch:
        row = start + tl.arange(0, DEPTH)[:, None]
        total += tl.load(d_gates + row * G + gate[None, :], (row < batch) & (gate < G)[None, :], 0.0)
        start += DEPTH
    for k in tl.static_range(2):
        tl.store(outs[k] + gate, tl.sum(total, 0), gate < G)


@triton.jit(
    do_not_specialize=["batch", "x_stride", "dh_from", "dw_input_from", "dw_recurrent_from", "db_from"]
)
def step_products_kernel(
    d_gates: tl.tensor,  # (batch, 4 * H)
    x: tl.tensor,  # as in the forward pass
    h: tl.tensor,
    w_input: tl.tensor,
    w_recurrent: tl.tensor,
    dx: tl.tensor,  # each contiguous, or None if it is not wanted
    dh: tl.tensor,
    dw_input: tl.tensor,
    dw_recurrent: tl.tensor,
    db_input: tl.tensor,  # both or neither
    db_recurrent: tl.tensor,
    batch: tl.tensor,
    x_stride: tl.tensor,
    dh_from: tl.tensor,  # each gradient's first program. The longest products start first
    dw_input_from: tl.tensor,
    dw_recurrent_from: tl.tensor,
    db_from: tl.tensor,
    INPUTS: tl.constexpr,
    H: tl.constexpr,
    TF32: tl.constexpr,
    OPERAND_TILE: tl.constexpr,  # rows, columns, depth
    WEIGHT_TILE: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    G: tl.constexpr = 4 * H
    if program < dh_from:
        if dx is not None:
            _operand_gradient(program, d_gates, w_input, dx, batch, G, INPUTS, TF32, OPERAND_TILE)
    elif program < dw_input_from:
        if dh is not None:
            _operand_gradient(program - dh_from, d_gates, w_recurrent, dh, batch, G, H, TF32, OPERAND_TILE)
    elif program < dw_recurrent_from:
        if dw_input is not None:
            stride = x_stride.to(tl.int64) * INPUTS
            _weight_gradient(
                program - dw_input_from, d_gates, x, stride, dw_input, batch, G, INPUTS, TF32, WEIGHT_TILE
            )
    elif program < db_from:
        if dw_recurrent is not None:
            _weight_gradient(
                program - dw_recurrent_from, d_gates, h, H, dw_recurrent, batch, G, H, TF32, WEIGHT_TILE
            )
    elif db_input is not None:
        gate = (program - db_from) * WEIGHT_TILE[0] + tl.arange(0, WEIGHT_TILE[0])
        _bias_gradients(gate, d_gates, (db_input, db_recurrent), batch, G, WEIGHT_TILE[2])
