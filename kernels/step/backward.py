"""A step backward in two launches: the gates' gradients, then all four products and the bias's sum."""

import triton
import triton.language as tl

from prescient_fast.kernels.gates import cell_backward, load_gates, store_gates
from prescient_fast.kernels.step.product import tile_product


@triton.jit
def _plus(total: tl.tensor, given: tl.tensor, offset: tl.tensor, live: tl.tensor) -> tl.tensor:
    if given is not None:
        total += tl.load(given + offset, live, 0.0).to(tl.float32)
    return total


@triton.jit(do_not_specialize=["batch", "dh_row", "dh_unit", "dc_row", "dc_unit", "dy_row", "dy_unit"])
def step_gates_kernel(
    gates: tl.tensor,  # (batch, 4 * H)
    c: tl.tensor,  # (batch, H), before the step, or None for zeros
    dh_next: tl.tensor,  # (batch, H), each with the strides below, or None for zeros
    dc_next: tl.tensor,
    dy: tl.tensor,
    d_gates: tl.tensor,
    dc: tl.tensor,  # or None
    batch: tl.tensor,
    dh_row: tl.tensor,
    dh_unit: tl.tensor,
    dc_row: tl.tensor,
    dc_unit: tl.tensor,
    dy_row: tl.tensor,
    dy_unit: tl.tensor,
    H: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * CELLS + tl.arange(0, CELLS)
    sequence, unit = cell // H, cell % H
    live, place, zeros = sequence < batch, sequence * (4 * H) + unit, tl.zeros((CELLS,), tl.float32)
    from_output = _plus(zeros, dy, sequence * dy_row + unit * dy_unit, live)
    from_h = _plus(from_output, dh_next, sequence * dh_row + unit * dh_unit, live)
    from_c = _plus(zeros, dc_next, sequence * dc_row + unit * dc_unit, live)
    saved, c_before = load_gates(gates + place, live, H), _plus(zeros, c, cell, live)
    # Computed again, so that the caller may change the c that it was given.
    c_after = (1 - saved[1].to(tl.float32)) * c_before + saved[0].to(tl.float32) * saved[2].to(tl.float32)
    gradients, dc_before = cell_backward(saved, c_before, c_after, from_h, from_c, False)
    store_gates(d_gates + place, gradients, live, H)
    if dc is not None:
        tl.store(dc + cell, dc_before, live)


@triton.jit
def _place(program: tl.tensor, width: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """The rows and columns of a program's tile."""
    across: tl.constexpr = (width + COLUMNS - 1) // COLUMNS
    return program // across * ROWS + tl.arange(0, ROWS), program % across * COLUMNS + tl.arange(0, COLUMNS)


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
    row, column = _place(program, WIDTH, TILE[0], TILE[1])
    live, real = row < batch, column < WIDTH
    DTYPE: tl.constexpr = d_gates.dtype.element_ty
    tile = tile_product(d_gates + row * G, live, weights + column, real, G, 1, WIDTH, TILE[2], DTYPE, TF32)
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
    row, column = _place(program, WIDTH, TILE[0], TILE[1])
    live, real = row < G, column < WIDTH
    DTYPE: tl.constexpr = d_gates.dtype.element_ty
    tile = tl.zeros((TILE[0], TILE[1]), tl.float32)
    if given is not None:
        tile = tile_product(d_gates + row, live, given + column, real, batch, G, stride, TILE[2], DTYPE, TF32)
    tl.store(out + row[:, None] * WIDTH + column[None, :], tile, live[:, None] & real[None, :])


@triton.jit
def _bias_gradients(
    program: tl.tensor,
    d_gates: tl.tensor,
    outs: tl.tuple,
    batch: tl.tensor,
    G: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    gate, total = program * TILE[0] + tl.arange(0, TILE[0]), tl.zeros((TILE[2], TILE[0]), tl.float32)
    for start in range(0, batch, TILE[2]):
        row = start + tl.arange(0, TILE[2])[:, None]
        total += tl.load(d_gates + row * G + gate[None, :], (row < batch) & (gate < G)[None, :], 0.0)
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
        _bias_gradients(program - db_from, d_gates, (db_input, db_recurrent), batch, G, WEIGHT_TILE)
