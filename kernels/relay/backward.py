"""Relay's backward pass. A program multiplies its own gate gradients, and sends each other its share of dh.

The shares go through two buffers in turn, and their lowest bit names their round. A program cannot write a
buffer again before it has every share of the round between, which their writers send only after reading.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from prescient_fast.kernels import cells, ranges
from prescient_fast.kernels.gluon_tools import grid_of, half_rows, mma_layout, neighbours, prefetch_backward
from prescient_fast.kernels.relay import ptx
from prescient_fast.kernels.timeline import place, step_rows, unless_reset
from prescient_fast.kernels.wavefront.pace import announce_step, await_step

_AHEAD = gl.constexpr(7)  # steps by which inputs are fetched into L2


@gluon.jit
def _hold_weights(Weights: gl.tensor, TILE: gl.constexpr) -> gl.tuple:
    """Blocks of (16 units a warp, this program's 4 * units gates)."""
    H: gl.constexpr = TILE.width
    U: gl.constexpr = TILE.units
    outputs, terms = grid_of(16 * TILE.warps, 4 * U, gl.DotOperandLayout(0, mma_layout(TILE.warps), 8))
    weights = Weights + neighbours(outputs) * 4 * H + (terms // U * H + gl.program_id(0) * U + terms % U)
    held = ()
    for k in gl.static_range(H // (16 * TILE.warps)):
        held = held + (gl.load(weights + k * 16 * TILE.warps * 4 * H),)
    return held


@gluon.jit(do_not_specialize=["steps", "batch", "first_group"])
def relay_backward(
    # see `Backward`:
    Gates: gl.tensor, Weights: gl.tensor, Cs: gl.tensor, Scales: gl.tensor, DY: gl.tensor, DCells: gl.tensor,
    DGates: gl.tensor, Halves: gl.tensor, Tops: gl.tensor, DState: gl.tensor,
    Scratch: gl.tensor, Resets: gl.tensor, Table: gl.tensor, steps: gl.tensor, batch: gl.tensor,
    first_group: gl.tensor, wave: gl.tuple, TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    """`Scratch` must be zero, which is no round's tag until the third."""
    H: gl.constexpr = TILE.width
    U: gl.constexpr = TILE.units
    W: gl.constexpr = TILE.warps
    P: gl.constexpr = TILE.programs
    BLOCKS: gl.constexpr = H // (16 * W)
    WORDS: gl.constexpr = 16 * TILE.rows  # from one writer, for 16 units
    ROUND: gl.constexpr = H * TILE.rows * P
    SCALED: gl.constexpr = Scales is not None
    tensors = (Gates, Weights, Cs, Scales, DY, DCells, DGates, Halves, Tops, DState)
    first, reverse, steps = place(Table, steps, first_group + gl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    Scratch += (first_group + gl.program_id(1)).to(gl.int64) * 2 * ROUND
    mma: gl.constexpr = mma_layout(W)
    held = _hold_weights(Weights + reverse * 4 * H * H, TILE)
    outputs, columns = grid_of(16 * W, 8, mma)
    outbox = Scratch + ((outputs // 16 * P + gl.program_id(0)) * WORDS + columns // 2 * 32 + outputs % 8 * 4)

    rows, units = grid_of(8, U, ptx.cell_layout(U))
    used, units = rows < TILE.rows, gl.program_id(0) * U + units
    inbox = Scratch + (units // 16 * P * WORDS + rows // 2 * 32 + units % 16 * 2 + rows % 2)
    sequences = gl.where(used, first + rows, batch)
    dc = gl.load(cells.state_gradients(tensors, timeline, sequences, units, LAYER)[1], sequences < batch, 0.0)
    dh = gl.zeros_like(dc)
    shared = gl.allocate_shared_memory(held[0].dtype, [8, 4 * U], half_rows(64))
    if SCALED:
        scales = gl.allocate_shared_memory(gl.float32, [8], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        owners = gl.arange(0, 8, gl.SliceLayout(1, ptx.cell_layout(U)))
        owners, weight_scale = gl.where(owners < TILE.rows, first + owners, batch), gl.load(Scales + 1)
    await_step(wave, timeline, steps - 1, True)
    coming = cells.backward_inputs(tensors, timeline, steps - 1, sequences, units, LAYER)
    for done in range(steps):
        n, resets = steps - 1 - done, coming[1]
        await_step(wave, timeline, n - 1, True)
        d_gates, dc_before = cells.backward_step(tensors, timeline, coming, dh, dc, not SCALED)
        own = gl.join(gl.join(d_gates[0], d_gates[2]), gl.join(d_gates[1], d_gates[3]))
        own = gl.reshape(gl.permute(own, (0, 2, 3, 1)), (8, 4 * U))
        if SCALED:
            top = gl.max(ranges.largest_gate(d_gates), 1)
            scale, inverse = ranges.scale_for(ranges.bits(top))
            own *= gl.convert_layout(inverse, gl.SliceLayout(1, own.type.layout), True)[:, None]
            scales.store(scale)
        shared.store(own.to(shared.dtype))
        operand = shared.permute((1, 0)).load(gl.DotOperandLayout(1, mma, 8))
        if SCALED:
            factor = scales.load(gl.SliceLayout(0, mma))[None, :]
        tag, buffer, shares = (done >> 1) + 1 & 1, done % 2 * ROUND, ()
        for k in gl.static_range(BLOCKS):
            shares = shares + (mma_v2(held[k], operand, gl.zeros((16 * W, 8), gl.float32, mma)),)
        for k in gl.static_range(BLOCKS):
            share = shares[k] * weight_scale * factor if SCALED else shares[k]
            ptx.scatter(outbox + buffer, 4 * k * W * P * WORDS, share, tag, columns < TILE.rows)

        cells.record_gradients(DGates, timeline, n, d_gates, sequences, units, LAYER)
        if SCALED:
            cells.record_top(tensors, timeline, n, top, owners)
        prefetch_backward(tensors, timeline, n - _AHEAD, first, TILE.rows, TILE, LAYER)
        coming = cells.backward_inputs(tensors, timeline, n - 1, sequences, units, LAYER)
        dh_before = unless_reset(ptx.gather(inbox + buffer, tag, used, P, 4 * WORDS), resets, timeline)
        live = sequences < step_rows(timeline, n)[1]
        dh, dc = gl.where(live, dh_before, dh), gl.where(live, dc_before, dc)
        announce_step(wave, timeline, n, True)
    DH, DC = cells.state_gradients(tensors, timeline, sequences, units, LAYER)
    gl.store(DH, dh, sequences < batch)
    gl.store(DC, dc, sequences < batch)
