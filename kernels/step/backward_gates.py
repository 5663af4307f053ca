"""The first launch of a step backward: the gradients of the gates' sums and of c."""

import triton
import triton.language as tl

from prescient_fast.kernels.gates import cell_backward, forget_gate, load_gates, store_gates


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
    c_after = forget_gate(saved[1]) * c_before + saved[0].to(tl.float32) * saved[2].to(tl.float32)
    gradients, dc_before = cell_backward(saved, c_before, c_after, from_h, from_c, False)
    store_gates(d_gates + place, gradients, live, H)
    if dc is not None:
        tl.store(dc + cell, dc_before, live)
