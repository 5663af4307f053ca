"""The recurrence for up to 128 units, in Gluon, for sm_80 and later.

One program holds the layer's weights in registers, for 2 or 8 sequences, and h never leaves the chip.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from prescient_fast.kernels import cells, ranges
from prescient_fast.kernels.gluon_tools import (
    grid_of,
    half_rows,
    mma_layout,
    neighbours,
    prefetch_backward,
    prefetch_forward,
    sync_threads,
)
from prescient_fast.kernels.timeline import end_rows, place, step_rows, unless_reset
from prescient_fast.kernels.wavefront.pace import announce_step, await_step

_AHEAD = gl.constexpr(7)  # steps by which inputs are fetched into L2


@gluon.jit
def _own_cells(product: gl.tensor, TILE: gl.constexpr) -> gl.tensor:
    """(units, 8 columns) to (sequences, units). Two sequences fill the columns four times over."""
    H: gl.constexpr = TILE.width
    if TILE.rows == 8:
        own = gl.reshape(gl.permute(gl.reshape(product, (H // 16, 2, 8, 8)), (3, 0, 2, 1)), (8, H))
    else:
        first, second = gl.split(
            gl.permute(gl.reshape(product, (H // 16, 2, 8, 2, 2, 2)), (4, 0, 2, 3, 1, 5))
        )
        a, b = gl.split(first)
        c, d = gl.split(second)
        a, b = gl.reshape(a, (2, H)), gl.reshape(b, (2, H))
        c, d = gl.reshape(c, (2, H)), gl.reshape(d, (2, H))
        rows, units = grid_of(2, H, gl.constexpr(a.type.layout))
        own = gl.where(rows == 0, gl.where(units % 2 == 0, a, b), gl.where(units % 2 == 0, c, d))
    return own


@gluon.jit
def _as_operand(state: gl.shared_memory_descriptor, TILE: gl.constexpr) -> gl.tensor:
    """(sequences, terms) in shared memory to (terms, 8 columns) in registers."""
    TERMS: gl.constexpr = state.shape[1]
    layout: gl.constexpr = gl.DotOperandLayout(1, mma_layout(TILE.warps), 8)
    if TILE.rows == 8:
        operand = state.permute((1, 0)).load(layout)
    else:
        copies = gl.reshape(gl.zeros((TERMS, 8), state.dtype, layout), (TERMS, 4, 2))
        once = state.permute((1, 0)).load(gl.SliceLayout(1, copies.type.layout))
        operand = gl.reshape(gl.broadcast(once[:, None, :], copies)[0], (TERMS, 8))
        operand = gl.convert_layout(operand, layout, True)
    return operand


@gluon.jit
def _hold_weights(
    Weights: gl.tensor, reverse: gl.tensor, ROW: gl.constexpr, GATE: gl.constexpr, TILE: gl.constexpr
) -> gl.tuple:
    H: gl.constexpr = TILE.width
    outputs, terms = grid_of(H, H, gl.DotOperandLayout(0, mma_layout(TILE.warps), 8))
    held = ()
    for k in gl.static_range(4):
        held = held + (gl.load(Weights + reverse * 4 * H * H + k * GATE + neighbours(outputs) * ROW + terms),)
    return held


@gluon.jit(do_not_specialize=["steps", "batch", "layer", "first_group"])
def solo_forward(
    # see `Forward`:
    Gates: gl.tensor, Weights: gl.tensor, Bias: gl.tensor, Operands: gl.tensor, Scales: gl.tensor,
    Cs: gl.tensor, Y: gl.tensor, Cells: gl.tensor, LastH: gl.tensor, LastC: gl.tensor,
    Scratch: gl.tensor, Resets: gl.tensor, Table: gl.tensor, Order: gl.tensor, steps: gl.tensor,
    batch: gl.tensor, pitch: gl.tensor, layer: gl.tensor, first_group: gl.tensor, wave: gl.tuple,
    TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    H: gl.constexpr = TILE.width
    FAST: gl.constexpr = Scales is None
    tensors = (Gates, Weights, Bias, Operands, Scales, Cs, Y, Cells, LastH, LastC)
    first, reverse, steps = place(Table, steps, first_group + gl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    held = _hold_weights(Weights, reverse, H, H * H, TILE)
    zero = gl.zeros((H, 8), gl.float32, mma_layout(TILE.warps))
    sequences, units = grid_of(TILE.rows, H, gl.constexpr(_own_cells(zero, TILE).type.layout))
    sequences += first
    bias = cells.load_bias(tensors, timeline, units, LAYER)
    c = gl.load(cells.carried_c(tensors, timeline, sequences, units, LAYER), sequences < batch, 0.0)
    initial = cells.state_at(Operands, pitch, end_rows(timeline, sequences, 0), timeline, LAYER)
    initial = gl.load(initial + units, sequences < batch, 0.0)
    state = gl.allocate_shared_memory(initial.dtype, [TILE.rows, H], half_rows(H), initial)
    await_step(wave, timeline, 0, False)
    coming = cells.forward_inputs(tensors, timeline, 0, sequences, units, LAYER)
    for n in range(steps):
        await_step(wave, timeline, n + 1, False)
        operand, from_state = _as_operand(state, TILE), ()
        prefetch_forward(tensors, timeline, n + _AHEAD, first, TILE.rows, TILE, LAYER)
        inputs, coming = coming, cells.forward_inputs(tensors, timeline, n + 1, sequences, units, LAYER)
        for k in gl.static_range(4):
            from_state = from_state + (_own_cells(mma_v2(held[k], operand, zero), TILE),)
        h, results = cells.forward_step(tensors, timeline, inputs, from_state, bias, c, units, LAYER, FAST)
        if Table is not None and LAYER.directions == 2:  # in reverse, a shorter sequence begins later
            h = gl.where(sequences < step_rows(timeline, n)[1], h, initial)
        state.store(h)
        if LAYER.saves:
            pointers, goes_on = cells.next_state(tensors, pitch, timeline, n, sequences, units, LAYER)
            gl.store(pointers, h, goes_on)
        c = cells.record_step(tensors, timeline, n, results, c, sequences, units, LAYER)
        announce_step(wave, timeline, n, False)
    sync_threads()
    cells.record_last(tensors, timeline, Order, layer, c, sequences, units, LAYER)


@gluon.jit
def _two_gates(held: gl.tuple, shared: gl.tuple, K: gl.constexpr, TILE: gl.constexpr) -> gl.tensor:
    """Their share of dh. Neither product waits for the other."""
    H: gl.constexpr = TILE.width
    zero = gl.zeros((H, 8), gl.float32, mma_layout(TILE.warps))
    first = mma_v2(held[K], _as_operand(shared[K], TILE), zero)
    return first + mma_v2(held[K + 1], _as_operand(shared[K + 1], TILE), zero)


@gluon.jit(do_not_specialize=["steps", "batch", "first_group"])
def solo_backward(
    # see `Backward`:
    Gates: gl.tensor, Weights: gl.tensor, Cs: gl.tensor, Scales: gl.tensor, DY: gl.tensor, DCells: gl.tensor,
    DGates: gl.tensor, Halves: gl.tensor, Tops: gl.tensor, DState: gl.tensor,
    Scratch: gl.tensor, Resets: gl.tensor, Table: gl.tensor, steps: gl.tensor, batch: gl.tensor,
    first_group: gl.tensor, wave: gl.tuple, TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    H: gl.constexpr = TILE.width
    SCALED: gl.constexpr = Scales is not None
    tensors = (Gates, Weights, Cs, Scales, DY, DCells, DGates, Halves, Tops, DState)
    first, reverse, steps = place(Table, steps, first_group + gl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    held = _hold_weights(Weights, reverse, 4 * H, H, TILE)
    zero = gl.zeros((H, 8), gl.float32, mma_layout(TILE.warps))
    dh = _own_cells(zero, TILE)
    sequences, units = grid_of(TILE.rows, H, gl.constexpr(dh.type.layout))
    owners = first + gl.arange(0, TILE.rows, gl.SliceLayout(1, dh.type.layout))
    sequences += first
    dc = gl.load(cells.state_gradients(tensors, timeline, sequences, units, LAYER)[1], sequences < batch, 0.0)
    shared = ()
    for _ in gl.static_range(4):
        shared = shared + (gl.allocate_shared_memory(held[0].dtype, [TILE.rows, H], half_rows(H)),)
    if SCALED:
        weight_scale = gl.load(Scales + 1)
    await_step(wave, timeline, steps - 1, True)
    coming = cells.backward_inputs(tensors, timeline, steps - 1, sequences, units, LAYER)
    for done in range(steps):
        n, resets = steps - 1 - done, coming[1]
        await_step(wave, timeline, n - 1, True)
        d_gates, dc_before = cells.backward_step(tensors, timeline, coming, dh, dc, not SCALED)
        if SCALED:
            top = gl.max(ranges.largest_gate(d_gates), 1)
            scale, inverse = ranges.scale_for(ranges.bits(top))
        for k in gl.static_range(4):
            shared[k].store((d_gates[k] * inverse[:, None] if SCALED else d_gates[k]).to(held[0].dtype))
        prefetch_backward(tensors, timeline, n - _AHEAD, first, TILE.rows, TILE, LAYER)
        coming = cells.backward_inputs(tensors, timeline, n - 1, sequences, units, LAYER)
        cells.record_gradients(DGates, timeline, n, d_gates, sequences, units, LAYER)
        dh_before = _own_cells(_two_gates(held, shared, 0, TILE) + _two_gates(held, shared, 2, TILE), TILE)
        if SCALED:
            cells.record_top(tensors, timeline, n, top, owners)
            dh_before = dh_before * weight_scale * scale[:, None]
        live = sequences < step_rows(timeline, n)[1]
        dh, dc = gl.where(live, unless_reset(dh_before, resets, timeline), dh), gl.where(live, dc_before, dc)
        announce_step(wave, timeline, n, True)
    DH, DC = cells.state_gradients(tensors, timeline, sequences, units, LAYER)
    gl.store(DH, dh, sequences < batch)
    gl.store(DC, dc, sequences < batch)
