"""The portable forward pass."""

import triton
import triton.language as tl

from prescient_fast.kernels import cells
from prescient_fast.kernels.dot import store_halves
from prescient_fast.kernels.flags import signal, wait
from prescient_fast.kernels.gates import split_gates
from prescient_fast.kernels.loops import loop
from prescient_fast.kernels.portable.product import hold_weights, multiply
from prescient_fast.kernels.timeline import place, step_rows


@triton.jit(do_not_specialize=["steps", "batch", "layer", "first_group", "begin", "end"])
def portable_forward(
    # see `Forward`:
    Gates: tl.tensor, Weights: tl.tensor, Bias: tl.tensor, Operands: tl.tensor, Scales: tl.tensor,
    Cs: tl.tensor, Y: tl.tensor, Cells: tl.tensor, LastH: tl.tensor, LastC: tl.tensor,
    Scratch: tl.tensor, Resets: tl.tensor, Table: tl.tensor, Order: tl.tensor, steps: tl.tensor,
    batch: tl.tensor, pitch: tl.tensor, layer: tl.tensor, first_group: tl.tensor,
    begin: tl.tensor, end: tl.tensor,  # the launch's steps
    TILE: tl.constexpr, LAYER: tl.constexpr,
) -> None:  # fmt: skip
    H: tl.constexpr = TILE.width
    U: tl.constexpr = TILE.units
    tensors = (Gates, Weights, Bias, Operands, Scales, Cs, Y, Cells, LastH, LastC)
    first, reverse, steps = place(Table, steps, first_group + tl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    if TILE.waits:
        Scratch += (first_group + tl.program_id(1)) * TILE.flag_words
    units = (tl.program_id(0) * U + tl.arange(0, U))[None, :]
    sequences = (first + tl.arange(0, TILE.rows))[:, None]
    terms = tl.arange(0, TILE.depth)[None, :]
    outputs = tl.arange(0, 4 * U)[:, None]
    weights = Weights + ((reverse * 4 + outputs // U) * H + tl.program_id(0) * U + outputs % U) * H + terms
    lows = (tl.multiple_of(pitch // 2, 8), LAYER.directions * 4 * H * H)
    held = hold_weights(weights, lows[1], H, TILE)
    bias = cells.load_bias(tensors, timeline, units, LAYER)
    c = tl.load(cells.carried_c(tensors, timeline, sequences, units, LAYER), sequences < batch, 0.0)
    for n in loop(begin, end, num_stages=1):
        inputs = cells.forward_inputs(tensors, timeline, n, sequences, units, LAYER)
        row, count = step_rows(timeline, n)
        state = cells.state_at(Operands, pitch, row, timeline, LAYER) + (sequences * pitch + terms)
        wait(Scratch, n * TILE.programs, TILE.waits)
        from_state = split_gates(multiply(state, sequences < count, weights, held, lows, H, TILE))
        h, results = cells.forward_step(tensors, timeline, inputs, from_state, bias, c, units, LAYER, False)
        pointers, goes_on = cells.next_state(tensors, pitch, timeline, n, sequences, units, LAYER)
        store_halves(pointers, lows[0], h, goes_on, TILE.split)
        signal(Scratch, TILE.waits)
        c = cells.record_step(tensors, timeline, n, results, c, sequences, units, LAYER)
    if TILE.stepwise:
        tl.store(cells.carried_c(tensors, timeline, sequences, units, LAYER), c, sequences < batch)
    tl.debug_barrier()
    cells.record_last(tensors, timeline, Order, layer, c, sequences, units, LAYER)
