"""The Hopper forward pass. Each multiplier takes half of the terms of all four gates."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from prescient_fast.kernels.gates import cell_forward, load_gates, split_gates, store_gates
from prescient_fast.kernels.hopper import roles
from prescient_fast.kernels.hopper.roles import COURIERS, chain_count, chain_rows, chain_start, sync_threads
from prescient_fast.kernels.timeline import step_rows


@gluon.jit
def _multiplier(arguments: gl.tuple, TILE: gl.constexpr, SIDE: gl.constexpr) -> None:
    Weights, boxes, halves, multiplied, steps = arguments
    H: gl.constexpr = TILE.hidden
    outputs, terms = roles.weight_axes(TILE)
    weight_rows = outputs // 16 * H + gl.program_id(0) * 16 + outputs % 16
    held = roles.hold_weights(Weights + weight_rows * H + SIDE * (H // 2) + terms, TILE)
    for t in range(steps):
        for j in gl.static_range(chain_count(TILE)):
            half = roles.multiply(held, boxes[j], t, SIDE * (H // 128), TILE)
            halves[j].index(SIDE).permute((1, 0)).store(half)
            sync_threads()
            mbarrier.arrive(multiplied.index(j))


@gluon.constexpr_function
def _cell_layout(rows: int) -> gl.BlockedLayout:
    width = rows // 8
    return gl.BlockedLayout([1, width], [2 * width, 16 // width], [4, 1], [1, 0])


@gluon.jit
def _cell_axes(first: gl.tensor, TILE: gl.constexpr, j: gl.constexpr) -> gl.tuple:
    layout: gl.constexpr = _cell_layout(chain_rows(TILE, j))
    rows = first + chain_start(TILE, j) + gl.arange(0, chain_rows(TILE, j), gl.SliceLayout(1, layout))
    units = gl.program_id(0) * 16 + gl.arange(0, 16, gl.SliceLayout(0, layout))
    return rows[:, None], units[None, :]


@gluon.jit
def _step(arguments: gl.tuple, c: gl.tensor, t: gl.tensor, TILE: gl.constexpr, j: gl.constexpr) -> gl.tensor:
    Gates, Bias, Hs, Cs, _, halves, multiplied, stored, timeline, first = arguments
    H: gl.constexpr = TILE.hidden
    ROWS: gl.constexpr = chain_rows(TILE, j)
    layout: gl.constexpr = _cell_layout(ROWS)
    first += roles.opaque_zero(t)
    rows, units = _cell_axes(first, TILE, j)
    row, count = step_rows(timeline, t)
    live = rows < count
    gates = Gates + row * 4 * H + (rows * 4 * H + units)
    cells = (timeline[2] + row) * H + (rows * H + units)
    from_input = load_gates(gates, live, H)
    bias = load_gates(Bias + units, units < H, H)

    mbarrier.wait(multiplied.index(j), t & 1)
    sums = split_gates(halves[j].index(0).load(layout) + halves[j].index(1).load(layout))
    from_state = ()
    for k in gl.static_range(4):
        from_state = from_state + (gl.convert_layout(sums[k], layout, True),)
    h, c_after, activated = cell_forward(from_state, from_input, bias, c, True)
    gl.store(Hs + cells, h, live)
    sync_threads()
    mbarrier.arrive(stored.index(j))

    if Cs is not None:  # after the signal: off the critical path
        gl.store(Cs + cells, c_after, live)
        store_gates(gates, activated, live, H)
    ahead, count = step_rows(timeline, gl.minimum(t + 2, timeline[1] - 1))
    roles.prefetch_rows(Gates + ahead * 4 * H, 4 * (first + chain_start(TILE, j)), 4 * count, H, 4 * ROWS)
    return gl.where(live, c_after, c)


@gluon.jit
def _cells(arguments: gl.tuple, TILE: gl.constexpr) -> None:
    _, _, _, _, C, _, _, _, timeline, first = arguments
    cs = ()
    for j in gl.static_range(chain_count(TILE)):
        rows, units = _cell_axes(first, TILE, j)
        cs = cs + (gl.load(C + rows * TILE.hidden + units, rows < timeline[2], 0.0),)
    for t in range(timeline[1]):
        after = ()
        for j in gl.static_range(chain_count(TILE)):
            after = after + (_step(arguments, cs[j], t, TILE, j),)
        cs = after
    for j in gl.static_range(chain_count(TILE)):
        rows, units = _cell_axes(first, TILE, j)
        gl.store(C + rows * TILE.hidden + units, cs[j], rows < timeline[2])


@gluon.jit(do_not_specialize=["steps", "batch", "first"])
def forward_kernel(
    # each chain's descriptor of Hs:
    S0: tma.tensor_descriptor, S1: tma.tensor_descriptor, S2: tma.tensor_descriptor,
    S3: tma.tensor_descriptor,
    # see `Forward`:
    Gates: gl.tensor, Weights: gl.tensor, Bias: gl.tensor, Hs: gl.tensor, Cs: gl.tensor, C: gl.tensor,
    Flags: gl.tensor,
    Starts: gl.tensor, steps: gl.tensor, batch: gl.tensor,  # see `Timeline`
    first: gl.tensor,  # the launch's first sequence
    TILE: gl.constexpr,
) -> None:  # fmt: skip
    sources, timeline = (S0, S1, S2, S3), (Starts, steps, batch)
    boxes = roles.inboxes(sources, TILE.hidden // 64, TILE)
    halves = ()  # the two multipliers' products, for each chain
    swizzle: gl.constexpr = gl.SwizzledSharedLayout(8, 2, 4, [1, 0])
    for j in gl.static_range(chain_count(TILE)):
        halves = halves + (gl.allocate_shared_memory(gl.float32, [2, chain_rows(TILE, j), 64], swizzle),)
    multiplied, stored = roles.barriers(COURIERS, 2), roles.barriers(COURIERS, 1)
    cell_args = (Gates, Bias, Hs, Cs, C, halves, multiplied, stored, timeline, first)
    post = (sources, boxes, stored, Flags, timeline, first)
    roles.run_roles(
        _cells, cell_args, _multiplier, (Weights, boxes, halves, multiplied, steps), post, TILE, False
    )
