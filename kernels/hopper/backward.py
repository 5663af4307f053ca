"""The Hopper backward pass.

Eight programs share 128 units, and each multiplies an eighth of the 4H gate gradients. They swap partial
sums through L2 with no flag: the lowest bit of every word names its round.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from prescient_fast.kernels import bounds, cells, ranges
from prescient_fast.kernels.gluon_tools import grid_of, neighbours, prefetch_backward, sync_threads
from prescient_fast.kernels.hopper import ptx, roles
from prescient_fast.kernels.hopper.roles import COURIERS, chain_count, chain_rows, rows_before
from prescient_fast.kernels.timeline import FLAG_STRIDE, place, step_rows


@gluon.jit
def _partials(
    Partial: gl.tensor, writer: gl.tensor, reader: gl.tensor, TILE: gl.constexpr, j: gl.constexpr
) -> gl.tensor:
    """Chain j's partial sums are (writer, reader among its eight, 16 * rows in register order)."""
    return Partial + rows_before(TILE, j) * 8 * TILE.width + (writer * 8 + reader) * 16 * chain_rows(TILE, j)


@gluon.jit
def _scatter(Partials: gl.tensor, share: gl.tensor, tag: gl.tensor) -> None:
    """Stores four readers' sums as whole cache lines, straight from the accumulator's registers."""
    ROWS: gl.constexpr = share.shape[1]
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [1, 32], [4, 1], [1, 0])
    share = gl.permute(gl.reshape(share, (4, 2, 8, ROWS // 8, 4, 2)), (0, 3, 2, 4, 5, 1))
    share = gl.convert_layout(gl.reshape(share, (4, 16 * ROWS)), layout, True)
    readers, words = grid_of(4, 16 * ROWS, layout)
    ptx.store_tagged(Partials + (readers * 16 * ROWS + words), share, tag)


@gluon.jit
def _multiplier(arguments: gl.tuple, TILE: gl.constexpr, SIDE: gl.constexpr) -> None:
    Weights, boxes, Partial, steps = arguments
    H: gl.constexpr = TILE.width
    me = gl.program_id(0)
    outputs, terms = roles.weight_axes(TILE)
    weights = Weights + (me // 8 * 128 + SIDE * 64 + neighbours(outputs)) * 4 * H + me % 8 * (H // 2) + terms
    held = roles.hold_weights(weights, TILE)
    for n in range(steps):
        for j in gl.static_range(chain_count(TILE)):
            share = roles.multiply(held, boxes[j], n, 0, TILE)
            _scatter(_partials(Partial, me + roles.opaque_zero(n), 4 * SIDE, TILE, j), share, (n + 1) & 1)


@gluon.jit
def _words(ROWS: gl.constexpr) -> gl.tensor:
    return gl.arange(0, 16 * ROWS, gl.BlockedLayout([ROWS // 8], [32], [4], [0]))


@gluon.jit
def _cell_axes(first: gl.tensor, TILE: gl.constexpr, j: gl.constexpr) -> gl.tuple:
    """The sequence and unit of each word that `_scatter` stores."""
    words = _words(chain_rows(TILE, j))
    rows = first + rows_before(TILE, j) + words // 128 * 8 + words // 2 % 8
    return rows, gl.program_id(0) * 16 + words // 16 % 8 * 2 + words % 2


@gluon.jit
def _gather(Partial: gl.tensor, n: gl.tensor, TILE: gl.constexpr, j: gl.constexpr) -> gl.tensor:
    """dh for this program's units, from round n - 1's gate gradients."""
    ROWS: gl.constexpr = chain_rows(TILE, j)
    me = gl.program_id(0)
    return ptx.sum_tagged(
        _partials(Partial, me // 8 * 8, me % 8, TILE, j) + _words(ROWS), n & 1, 8 * 16 * ROWS
    )


@gluon.jit
def _row_maxima(values: gl.tensor) -> gl.tensor:
    """(warps, 8 sequences), each over that warp's units, so that no warp waits for another."""
    return gl.max(gl.max(gl.reshape(values, (4, values.shape[0] // 64, 8, 2)), 3), 1)


@gluon.jit
def _later_bounds(arguments: gl.tuple, done: gl.tensor, sequences: gl.tensor, j: gl.constexpr) -> gl.tuple:
    """The bounds of this round's step and of the last round's, once every program has raised them."""
    tensors, _, _, seen, timeline, _ = arguments
    if tensors[8] is not None:  # noqa: SIM102  (the outer test is made at compile time)
        if done > 0:
            mbarrier.wait(seen.index(j), done - 1 & 1)
    n = timeline[2] - 1 - done
    return bounds.load_bound(tensors, timeline, n, sequences), bounds.load_bound(
        tensors, timeline, n + 1, sequences
    )


@gluon.jit
def _step(
    arguments: gl.tuple,
    dc: gl.tensor,
    done: gl.tensor,
    TILE: gl.constexpr,
    LAYER: gl.constexpr,
    j: gl.constexpr,
) -> gl.tensor:
    tensors, Partial, stored, _, timeline, first = arguments
    ROWS: gl.constexpr = chain_rows(TILE, j)
    SCALED: gl.constexpr = tensors[8] is not None
    UNEVEN: gl.constexpr = timeline[0] is not None and LAYER.directions == 2  # sequences begin at any step
    n = timeline[2] - 1 - done
    first += roles.opaque_zero(done)
    sequences, units = _cell_axes(first, TILE, j)
    inputs = cells.backward_inputs(tensors, timeline, n, sequences, units, LAYER)
    bound, later_bound = _later_bounds(arguments, done, sequences, j)
    dh = gl.zeros_like(dc)
    if done > 0:
        dh = _gather(Partial, done, TILE, j)
    dh = bounds.receive(tensors, timeline, n, dh, later_bound, sequences, units, LAYER, UNEVEN)
    d_gates, dc_before = cells.backward_step(tensors, timeline, inputs, dh, dc, not SCALED)
    bounds.send(tensors, timeline, n, d_gates, bound, sequences, units, LAYER)
    if SCALED:
        top, cell = (
            _row_maxima(ranges.largest_gate(d_gates)),
            _row_maxima(ranges.cell_bound(dc_before, inputs[2])),
        )
        warps, rows = grid_of(4, 8, gl.constexpr(top.type.layout))
        owners = first + rows_before(TILE, j) + warps // (32 // ROWS) * 8 + rows
        bounds.raise_bound(tensors, timeline, n, top, cell, owners)
    sync_threads()
    mbarrier.arrive(stored.index(j))

    if SCALED:
        cells.record_gradients(tensors[6], timeline, n, d_gates, sequences, units, LAYER)
    prefetch_backward(tensors, timeline, n - 2, first + rows_before(TILE, j), ROWS, TILE, LAYER)
    return gl.where(sequences < step_rows(timeline, n)[1], dc_before, dc)


@gluon.jit
def _cells(arguments: gl.tuple, TILE: gl.constexpr, LAYER: gl.constexpr) -> None:
    tensors, Partial, _, _, timeline, first = arguments
    steps, batch, dcs = timeline[2], timeline[3], ()
    for j in gl.static_range(chain_count(TILE)):
        sequences, units = _cell_axes(first, TILE, j)
        DC = cells.state_gradients(tensors, timeline, sequences, units, LAYER)[1]
        dcs = dcs + (gl.load(DC, sequences < batch, 0.0),)
    for done in range(steps):
        before = ()
        for j in gl.static_range(chain_count(TILE)):
            before = before + (_step(arguments, dcs[j], done, TILE, LAYER, j),)
        dcs = before
    for j in gl.static_range(chain_count(TILE)):
        sequences, units = _cell_axes(first + roles.opaque_zero(steps), TILE, j)
        later_bound = _later_bounds(arguments, steps, sequences, j)[1]
        dh = _gather(Partial, steps, TILE, j)
        bounds.receive(tensors, timeline, -1, dh, later_bound, sequences, units, LAYER, True)
        gl.store(
            cells.state_gradients(tensors, timeline, sequences, units, LAYER)[1], dcs[j], sequences < batch
        )


@gluon.jit(do_not_specialize=["steps", "batch", "first_group"])
def hopper_backward(
    # see `Backward`:
    Gates: gl.tensor, Weights: gl.tensor, Cs: gl.tensor, Scales: gl.tensor, DY: gl.tensor, DCells: gl.tensor,
    DGates: gl.tensor, Halves: gl.tensor, Tops: gl.tensor, DState: gl.tensor,
    Scratch: gl.tensor, Resets: gl.tensor, Table: gl.tensor, steps: gl.tensor, batch: gl.tensor,
    first_group: gl.tensor,
    By16: tma.tensor_descriptor, By32: tma.tensor_descriptor,  # see `descriptors`
    TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    """Scratch must be zero, which is not the first round's tag."""
    H: gl.constexpr = TILE.width
    tensors = (Gates, Weights, Cs, Scales, DY, DCells, DGates, Halves, Tops, DState)
    first, reverse, steps = place(Table, steps, first_group + gl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    boxes = roles.inboxes((By16, By32), H // 128, TILE)
    stored = roles.barriers(COURIERS, 1)
    seen = roles.barriers(COURIERS, 1)  # passes on a courier's acquire
    Flags = Scratch + (first_group + gl.program_id(1)) * (COURIERS * FLAG_STRIDE + 8 * TILE.rows * H)
    Partial = Flags + COURIERS * FLAG_STRIDE
    cell_args = (tensors, Partial, stored, seen, timeline, first)
    multiplier_args = (Weights + reverse * 4 * H * H, boxes, Partial, steps)
    column = reverse * 4 * H + gl.program_id(0) % 8 * (H // 2)
    post = ((By16, By32), boxes, stored, None if Tops is None else seen, Flags, timeline, first, column)
    roles.run_roles(_cells, cell_args, _multiplier, multiplier_args, post, TILE, LAYER, True)
