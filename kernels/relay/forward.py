"""Relay's forward pass. Each warp takes its share of the terms from L2 straight into the tensor cores."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from prescient_fast.kernels import cells
from prescient_fast.kernels.gates import split_gates
from prescient_fast.kernels.gluon_tools import grid_of, neighbours, prefetch, prefetch_forward, sync_threads
from prescient_fast.kernels.relay import ptx
from prescient_fast.kernels.timeline import place, step_rows
from prescient_fast.kernels.wavefront.pace import announce_step, await_step

_AHEAD = gl.constexpr(6)  # steps by which inputs are fetched into L2


@gluon.jit
def _last_axis(SIZE: gl.constexpr, layout: gl.constexpr) -> gl.tensor:
    return gl.arange(0, SIZE, gl.SliceLayout(0, gl.SliceLayout(1, layout)))[None, :][:, None, :]


@gluon.jit
def _hold_weights(Weights: gl.tensor, layout: gl.constexpr, TILE: gl.constexpr) -> gl.tuple:
    """Blocks of (warps, 4 * units, 32 terms)."""
    H: gl.constexpr = TILE.width
    U: gl.constexpr = TILE.units
    warp, outputs = grid_of(TILE.warps, 4 * U, gl.SliceLayout(2, layout))
    outputs = neighbours(outputs)
    corners = (outputs // U * H + gl.program_id(0) * U + outputs % U) * H + warp * 32
    held = ()
    for k in gl.static_range(H // (32 * TILE.warps)):
        held = held + (gl.load(Weights + corners[:, :, None] + _last_axis(32, layout) + k * 32 * TILE.warps),)
    return held


@gluon.jit
def _sum_warps(product: gl.tensor, sums: gl.shared_memory_descriptor, TILE: gl.constexpr) -> gl.tuple:
    """(warps, 4 * units, 8) to four gates of (8, units)."""
    U: gl.constexpr = TILE.units
    W: gl.constexpr = TILE.warps
    pair = gl.zeros((8, U), gl.float32, ptx.cell_layout(U))
    pair = gl.join(pair, pair)
    layout: gl.constexpr = gl.reshape(gl.permute(gl.join(pair, pair), (0, 2, 3, 1)), (8, 4 * U)).type.layout
    product = gl.permute(gl.reshape(product, (W, U // 4, 2, 8, 8)), (0, 4, 1, 3, 2))
    sums.store(gl.reshape(product, (W * 8, 4 * U)))
    total = sums.slice(0, 8).load(layout)
    for k in gl.static_range(1, W):
        total += sums.slice(8 * k, 8).load(layout)
    parts, gates = split_gates(total), ()
    for k in gl.static_range(4):
        gates = gates + (gl.convert_layout(parts[k], ptx.cell_layout(U), True),)
    return gates


@gluon.jit(do_not_specialize=["steps", "batch", "layer", "first_group"])
def relay_forward(
    # see `Forward`:
    Gates: gl.tensor, Weights: gl.tensor, Bias: gl.tensor, Operands: gl.tensor, Scales: gl.tensor,
    Cs: gl.tensor, Y: gl.tensor, Cells: gl.tensor, LastH: gl.tensor, LastC: gl.tensor,
    Scratch: gl.tensor, Resets: gl.tensor, Table: gl.tensor, Order: gl.tensor, steps: gl.tensor,
    batch: gl.tensor, pitch: gl.tensor, layer: gl.tensor, first_group: gl.tensor, wave: gl.tuple,
    TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    """Every h that is yet to be written must hold the mark: see `ptx.await_state`."""
    H: gl.constexpr = TILE.width
    U: gl.constexpr = TILE.units
    W: gl.constexpr = TILE.warps
    BLOCKS: gl.constexpr = H // (32 * W)
    FAST: gl.constexpr = Scales is None
    tensors = (Gates, Weights, Bias, Operands, Scales, Cs, Y, Cells, LastH, LastC)
    first, reverse, steps = place(Table, steps, first_group + gl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    mma: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [W, 1, 1], [1, 16, 8])
    held = _hold_weights(Weights + reverse * 4 * H * H, gl.DotOperandLayout(0, mma, 8), TILE)
    polled: gl.constexpr = ptx.polled_layout(W)
    warp, terms = grid_of(W, 32, gl.SliceLayout(2, polled))
    columns, wanted = (warp * 32 + terms)[:, :, None], first + _last_axis(8, polled) % TILE.rows

    sequences, units = grid_of(8, U, ptx.cell_layout(U))
    sequences, units = gl.where(sequences < TILE.rows, first + sequences, batch), gl.program_id(0) * U + units
    bias = cells.load_bias(tensors, timeline, units, LAYER)
    c = gl.load(cells.carried_c(tensors, timeline, sequences, units, LAYER), sequences < batch, 0.0)
    sums = gl.allocate_shared_memory(gl.float32, [W * 8, 4 * U], gl.SwizzledSharedLayout(16, 1, 2, [1, 0]))
    sectors = gl.arange(0, TILE.rows * U // 16, gl.BlockedLayout([1], [32], [W], [0]))
    for n in range(steps):
        await_step(wave, timeline, n, False)
        prefetch_forward(tensors, timeline, n + _AHEAD, first, TILE.rows, TILE, LAYER)
        inputs = cells.forward_inputs(tensors, timeline, n, sequences, units, LAYER)
        row, count = step_rows(timeline, n)
        state = cells.state_at(Operands, pitch, row, timeline, LAYER)
        blocks = ptx.await_state(state + (gl.minimum(wanted, count - 1) * pitch + columns), BLOCKS, 64 * W)
        product = gl.zeros((W, 4 * U, 8), gl.float32, mma)
        for k in gl.static_range(BLOCKS):
            product = mma_v2(
                held[k], gl.convert_layout(blocks[k], gl.DotOperandLayout(1, mma, 8), True), product
            )
        from_state = _sum_warps(product, sums, TILE)
        h, results = cells.forward_step(tensors, timeline, inputs, from_state, bias, c, units, LAYER, FAST)
        pointers, goes_on = cells.next_state(tensors, pitch, timeline, n, sequences, units, LAYER)
        ptx.store_state(pointers, h, goes_on)
        c = cells.record_step(tensors, timeline, n, results, c, sequences, units, LAYER)

        row, count = step_rows(timeline, gl.minimum(n + _AHEAD, steps - 1))
        marks = cells.state_at(Operands, pitch, row, timeline, LAYER) + gl.program_id(0) * U
        prefetch(marks + (gl.minimum(first + sectors // (U // 16), count - 1) * pitch + sectors * 16 % U))
        announce_step(wave, timeline, n, False)
    sync_threads()
    cells.record_last(tensors, timeline, Order, layer, c, sequences, units, LAYER)
