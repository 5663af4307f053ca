"""The Hopper backward pass.

Eight programs share 128 units, and each multiplies an eighth of the 4H gate gradients. They swap partial
sums through L2 with no flag: the lowest bit of every word names its round.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from prescient_fast.kernels.gates import cell_backward, load_gates, store_gates
from prescient_fast.kernels.hopper import ptx, roles
from prescient_fast.kernels.hopper.roles import COURIERS, chain_count, chain_rows, chain_start, sync_threads
from prescient_fast.kernels.timeline import row_before, step_rows


@gluon.jit
def _partials(
    Partial: gl.tensor, writer: gl.tensor, reader: gl.tensor, TILE: gl.constexpr, j: gl.constexpr
) -> gl.tensor:
    """Chain j's partial sums are (writer, reader among its eight, 16 * rows in register order)."""
    return Partial + chain_start(TILE, j) * 8 * TILE.hidden + (writer * 8 + reader) * 16 * chain_rows(TILE, j)


@gluon.jit
def _scatter(Partials: gl.tensor, share: gl.tensor, tag: gl.tensor) -> None:
    """Stores four readers' sums as whole cache lines, straight from the accumulator's registers."""
    ROWS: gl.constexpr = share.shape[1]
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [1, 32], [4, 1], [1, 0])
    share = gl.permute(gl.reshape(share, (4, 2, 8, ROWS // 8, 4, 2)), (0, 3, 2, 4, 5, 1))
    share = gl.convert_layout(gl.reshape(share, (4, 16 * ROWS)), layout, True)
    readers = gl.arange(0, 4, gl.SliceLayout(1, layout))[:, None]
    words = gl.arange(0, 16 * ROWS, gl.SliceLayout(0, layout))[None, :]
    ptx.store_tagged(Partials + (readers * 16 * ROWS + words), share, tag)


@gluon.jit
def _multiplier(arguments: gl.tuple, TILE: gl.constexpr, SIDE: gl.constexpr) -> None:
    Weights, boxes, Partial, steps = arguments
    H: gl.constexpr = TILE.hidden
    me = gl.program_id(0)
    outputs, terms = roles.weight_axes(TILE)
    units = outputs // 16 * 16 + outputs % 8 * 2 + outputs % 16 // 8  # gives each thread two neighbours
    weights = Weights + (me // 8 * 128 + SIDE * 64 + units) * 4 * H + me % 8 * (H // 2) + terms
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
    rows = first + chain_start(TILE, j) + words // 128 * 8 + words // 2 % 8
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
def _step(arguments: gl.tuple, dc: gl.tensor, n: gl.tensor, TILE: gl.constexpr, j: gl.constexpr) -> gl.tensor:
    Gates, Cs, DY, DGates, DH, _, Partial, stored, timeline, first = arguments
    H: gl.constexpr = TILE.hidden
    ROWS: gl.constexpr = chain_rows(TILE, j)
    t = timeline[1] - 1 - n
    first += roles.opaque_zero(n)
    rows, units = _cell_axes(first, TILE, j)
    row, count = step_rows(timeline, t)
    live = rows < count
    cells, gates = rows * H + units, rows * 4 * H + units
    activated = load_gates(Gates + row * 4 * H + gates, live, H)
    c_before = gl.load(Cs + row_before(timeline, t) * H + cells, live, 0.0)
    c = gl.load(Cs + (timeline[2] + row) * H + cells, live, 0.0)
    dy = gl.load(DY + row * H + cells, live, 0.0)
    ends_here = rows >= step_rows(timeline, t + 1)[1]
    dh = gl.load(DH + cells, live & ends_here, 0.0)

    if n > 0:
        dh = gl.where(ends_here, dh, _gather(Partial, n, TILE, j))
    d_gates, dc_before = cell_backward(activated, c_before, c, dh + dy, dc, True)
    store_gates(DGates + row * 4 * H + gates, d_gates, live, H)
    sync_threads()
    mbarrier.arrive(stored.index(j))

    start = first + chain_start(TILE, j)
    ahead, count = step_rows(timeline, gl.maximum(t - 2, 0))
    roles.prefetch_rows(Gates + ahead * 4 * H, 4 * start, 4 * count, H, 4 * ROWS)
    roles.prefetch_rows(Cs + row_before(timeline, t - 2) * H, start, count, H, ROWS)
    roles.prefetch_rows(DY + ahead * H, start, count, H, ROWS)
    return gl.where(live, dc_before, dc)


@gluon.jit
def _cells(arguments: gl.tuple, TILE: gl.constexpr) -> None:
    _, _, _, _, DH, DC, Partial, _, timeline, first = arguments
    dcs = ()
    for j in gl.static_range(chain_count(TILE)):
        rows, units = _cell_axes(first, TILE, j)
        dcs = dcs + (gl.load(DC + rows * TILE.hidden + units, rows < timeline[2], 0.0),)
    for n in range(timeline[1]):
        before = ()
        for j in gl.static_range(chain_count(TILE)):
            before = before + (_step(arguments, dcs[j], n, TILE, j),)
        dcs = before
    for j in gl.static_range(chain_count(TILE)):
        rows, units = _cell_axes(first, TILE, j)
        gl.store(DH + rows * TILE.hidden + units, _gather(Partial, timeline[1], TILE, j), rows < timeline[2])
        gl.store(DC + rows * TILE.hidden + units, dcs[j], rows < timeline[2])


@gluon.jit(do_not_specialize=["steps", "batch", "first"])
def backward_kernel(
    # each chain's descriptor of DGates:
    S0: tma.tensor_descriptor, S1: tma.tensor_descriptor, S2: tma.tensor_descriptor,
    S3: tma.tensor_descriptor,
    # see `Backward`:
    Gates: gl.tensor, Weights: gl.tensor, Cs: gl.tensor, DY: gl.tensor, DGates: gl.tensor, DH: gl.tensor,
    DC: gl.tensor,
    Flags: gl.tensor, Partial: gl.tensor,
    Starts: gl.tensor, steps: gl.tensor, batch: gl.tensor,  # see `Timeline`
    first: gl.tensor,  # the launch's first sequence
    TILE: gl.constexpr,
) -> None:  # fmt: skip
    sources, timeline = (S0, S1, S2, S3), (Starts, steps, batch)
    boxes = roles.inboxes(sources, TILE.hidden // 128, TILE)
    stored = roles.barriers(COURIERS, 1)
    cell_args = (Gates, Cs, DY, DGates, DH, DC, Partial, stored, timeline, first)
    post = (sources, boxes, stored, Flags, timeline, first)
    roles.run_roles(_cells, cell_args, _multiplier, (Weights, boxes, Partial, steps), post, TILE, True)
