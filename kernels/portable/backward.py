"""The portable backward pass."""

import triton
import triton.language as tl

from prescient_fast.kernels import bounds, cells, ranges
from prescient_fast.kernels.flags import signal, wait
from prescient_fast.kernels.loops import loop
from prescient_fast.kernels.portable.product import hold_weights, multiply
from prescient_fast.kernels.timeline import FLAG_STRIDE, place, step_rows


@triton.jit
def _team_sum(share: tl.tensor, Scratch: tl.tensor, done: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Swaps this program's share of the team's units for the whole sum over its own."""
    H: tl.constexpr = TILE.width
    U: tl.constexpr = TILE.units
    TEAM: tl.constexpr = TILE.team
    team, member = tl.program_id(0) // TEAM, tl.program_id(0) % TEAM
    flag = Scratch + (1 + team) * FLAG_STRIDE
    rows = Scratch + TILE.flag_words + tl.arange(0, TILE.rows)[:, None] * H
    outbox = rows + member * TILE.rows * H + team * TEAM * U + tl.arange(0, TEAM * U)[None, :]
    tl.store(outbox, ranges.bits(share))
    signal(flag, TILE.waits)
    wait(flag, (done + 1) * TEAM, TILE.waits)
    inbox = rows + tl.program_id(0) * U + tl.arange(0, U)[None, :]
    total = tl.load(inbox, cache_modifier=".cg").to(tl.float32, bitcast=True)
    for other in tl.static_range(1, TEAM):
        total += tl.load(inbox + other * TILE.rows * H, cache_modifier=".cg").to(tl.float32, bitcast=True)
    return total


@triton.jit(do_not_specialize=["steps", "batch", "first_group", "begin", "end"])
def portable_backward(
    # see `Backward`:
    Gates: tl.tensor, Weights: tl.tensor, Cs: tl.tensor, Scales: tl.tensor, DY: tl.tensor, DCells: tl.tensor,
    DGates: tl.tensor, Halves: tl.tensor, Tops: tl.tensor, DState: tl.tensor,
    Scratch: tl.tensor, Resets: tl.tensor, Table: tl.tensor, steps: tl.tensor, batch: tl.tensor,
    first_group: tl.tensor,
    begin: tl.tensor, end: tl.tensor,  # the launch's rounds
    TILE: tl.constexpr, LAYER: tl.constexpr,
) -> None:  # fmt: skip
    """Each round takes dh from the later step's gate gradients, then finds its own step's.

    There is one more round than steps: the last has no live rows, and leaves the initial state's dh.
    """
    H: tl.constexpr = TILE.width
    U: tl.constexpr = TILE.units
    TEAM: tl.constexpr = TILE.team
    TERMS: tl.constexpr = 4 * H // TEAM
    tensors = (Gates, Weights, Cs, Scales, DY, DCells, DGates, Halves, Tops, DState)
    first, reverse, steps = place(Table, steps, first_group + tl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    if TILE.waits:
        Scratch += (first_group + tl.program_id(1)) * (TILE.flag_words + TEAM * TILE.rows * H)
    units = (tl.program_id(0) * U + tl.arange(0, U))[None, :]
    owners = first + tl.arange(0, TILE.rows)
    sequences = owners[:, None]
    terms = tl.program_id(0) % TEAM * TERMS + tl.arange(0, TILE.depth)[None, :]
    outputs = reverse * H + tl.program_id(0) // TEAM * TEAM * U + tl.arange(0, TEAM * U)[:, None]
    weights = Weights + outputs * 4 * H + terms
    held = hold_weights(weights, 0, TERMS, TILE)
    DC = cells.state_gradients(tensors, timeline, sequences, units, LAYER)[1]
    dc = tl.load(DC, sequences < batch, 0.0)
    for done in loop(begin, end, num_stages=1):
        n = steps - 1 - done
        inputs = cells.backward_inputs(tensors, timeline, n, sequences, units, LAYER)
        row, count = step_rows(timeline, n + 1)
        later = cells.cells_at(Halves, row, timeline, sequences, terms, 4 * H, LAYER)
        wait(Scratch, done * TILE.programs, TILE.waits)
        bound = bounds.load_bound(tensors, timeline, n, sequences)
        later_bound = bounds.load_bound(tensors, timeline, n + 1, sequences)
        product = multiply(later, sequences < count, weights, held, (0, 0), TERMS, TILE)
        if TILE.waits:
            product = _team_sum(product, Scratch, done, TILE)
        dh = bounds.receive(tensors, timeline, n, product, later_bound, sequences, units, LAYER, True)

        d_gates, dc_before = cells.backward_step(tensors, timeline, inputs, dh, dc, False)
        dc = tl.where(sequences < step_rows(timeline, n)[1], dc_before, dc)
        bounds.send(tensors, timeline, n, d_gates, bound, sequences, units, LAYER)
        if Tops is not None:
            top, cell = ranges.largest_gate(d_gates), ranges.cell_bound(dc_before, inputs[2])
            bounds.raise_bound(tensors, timeline, n, tl.max(top, 1), tl.max(cell, 1), owners)
        signal(Scratch, TILE.waits)
        if Tops is not None:
            cells.record_gradients(DGates, timeline, n, d_gates, sequences, units, LAYER)
    tl.store(DC, dc, sequences < batch)
