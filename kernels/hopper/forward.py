"""The Hopper forward pass. Each multiplier takes half of the terms of all four gates."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from prescient_fast.kernels import cells
from prescient_fast.kernels.gates import split_gates
from prescient_fast.kernels.gluon_tools import grid_of, prefetch_forward, sync_threads
from prescient_fast.kernels.hopper import roles
from prescient_fast.kernels.hopper.roles import COURIERS, chain_count, chain_rows, rows_before
from prescient_fast.kernels.timeline import FLAG_STRIDE, place


@gluon.jit
def _multiplier(arguments: gl.tuple, TILE: gl.constexpr, SIDE: gl.constexpr) -> None:
    Weights, boxes, halves, multiplied, steps = arguments
    H: gl.constexpr = TILE.width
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
    rows, units = grid_of(chain_rows(TILE, j), 16, _cell_layout(chain_rows(TILE, j)))
    return first + rows_before(TILE, j) + rows, gl.program_id(0) * 16 + units


@gluon.jit
def _step(
    arguments: gl.tuple, c: gl.tensor, n: gl.tensor, TILE: gl.constexpr, LAYER: gl.constexpr, j: gl.constexpr
) -> gl.tensor:
    tensors, halves, multiplied, stored, timeline, first, pitch, _, _ = arguments
    ROWS: gl.constexpr = chain_rows(TILE, j)
    FAST: gl.constexpr = tensors[4] is None
    layout: gl.constexpr = _cell_layout(ROWS)
    first += roles.opaque_zero(n)
    sequences, units = _cell_axes(first, TILE, j)
    inputs = cells.forward_inputs(tensors, timeline, n, sequences, units, LAYER)
    bias = cells.load_bias(tensors, timeline, units, LAYER)

    mbarrier.wait(multiplied.index(j), n & 1)
    sums = split_gates(halves[j].index(0).load(layout) + halves[j].index(1).load(layout))
    from_state = ()
    for k in gl.static_range(4):
        from_state = from_state + (gl.convert_layout(sums[k], layout, True),)
    h, results = cells.forward_step(tensors, timeline, inputs, from_state, bias, c, units, LAYER, FAST)
    pointers, goes_on = cells.next_state(tensors, pitch, timeline, n, sequences, units, LAYER)
    gl.store(pointers, h, goes_on)
    sync_threads()
    mbarrier.arrive(stored.index(j))

    c = cells.record_step(tensors, timeline, n, results, c, sequences, units, LAYER)
    prefetch_forward(tensors, timeline, n + 2, first + rows_before(TILE, j), ROWS, TILE, LAYER)
    return c


@gluon.jit
def _cells(arguments: gl.tuple, TILE: gl.constexpr, LAYER: gl.constexpr) -> None:
    tensors, _, _, _, timeline, first, _, Order, layer = arguments
    cs = ()
    for j in gl.static_range(chain_count(TILE)):
        sequences, units = _cell_axes(first, TILE, j)
        initial = cells.carried_c(tensors, timeline, sequences, units, LAYER)
        cs = cs + (gl.load(initial, sequences < timeline[3], 0.0),)
    for n in range(timeline[2]):
        after = ()
        for j in gl.static_range(chain_count(TILE)):
            after = after + (_step(arguments, cs[j], n, TILE, LAYER, j),)
        cs = after
    sync_threads()
    for j in gl.static_range(chain_count(TILE)):
        sequences, units = _cell_axes(first + roles.opaque_zero(timeline[2]), TILE, j)
        cells.record_last(tensors, timeline, Order, layer, cs[j], sequences, units, LAYER)


@gluon.jit(do_not_specialize=["steps", "batch", "layer", "first_group"])
def hopper_forward(
    # see `Forward`:
    Gates: gl.tensor, Weights: gl.tensor, Bias: gl.tensor, Operands: gl.tensor, Scales: gl.tensor,
    Cs: gl.tensor, Y: gl.tensor, Cells: gl.tensor, LastH: gl.tensor, LastC: gl.tensor,
    Scratch: gl.tensor, Resets: gl.tensor, Table: gl.tensor, Order: gl.tensor, steps: gl.tensor,
    batch: gl.tensor, pitch: gl.tensor, layer: gl.tensor, first_group: gl.tensor,
    By16: tma.tensor_descriptor, By32: tma.tensor_descriptor,  # see `descriptors`
    TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    H: gl.constexpr = TILE.width
    tensors = (Gates, Weights, Bias, Operands, Scales, Cs, Y, Cells, LastH, LastC)
    first, reverse, steps = place(Table, steps, first_group + gl.program_id(1), TILE.rows, LAYER.directions)
    timeline = (Table, Resets, steps, batch, reverse)
    boxes = roles.inboxes((By16, By32), H // 64, TILE)
    halves = ()  # the two multipliers' products, for each chain
    swizzle: gl.constexpr = gl.SwizzledSharedLayout(8, 2, 4, [1, 0])
    for j in gl.static_range(chain_count(TILE)):
        halves = halves + (gl.allocate_shared_memory(gl.float32, [2, chain_rows(TILE, j), 64], swizzle),)
    multiplied, stored = roles.barriers(COURIERS, 2), roles.barriers(COURIERS, 1)
    Flags = Scratch + (first_group + gl.program_id(1)) * COURIERS * FLAG_STRIDE
    cell_args = (tensors, halves, multiplied, stored, timeline, first, pitch, Order, layer)
    multiplier_args = (Weights + reverse * 4 * H * H, boxes, halves, multiplied, steps)
    post = ((By16, By32), boxes, stored, None, Flags, timeline, first, reverse * (pitch - H))
    roles.run_roles(_cells, cell_args, _multiplier, multiplier_args, post, TILE, LAYER, False)
