"""One step of some cells, from memory to memory: all that the recurrences share.

`tensors` is a `Forward` or a `Backward`. `sequences` and `units` index the cells, in any layout.
"""

import triton
import triton.language as tl

from prescient_fast.kernels import ranges
from prescient_fast.kernels.gates import cell_backward, cell_forward, load_gates, store_gates
from prescient_fast.kernels.timeline import end_rows, resets_before, step_rows, unless_reset, unsorted


@triton.jit
def cells_at(
    Matrix: tl.tensor, row: tl.tensor, timeline: tl.tuple, sequences: tl.tensor, units: tl.tensor,
    WIDTH: tl.constexpr, LAYER: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Pointers into a matrix that has WIDTH columns for each direction."""
    PITCH: tl.constexpr = LAYER.directions * WIDTH
    return Matrix + (row * PITCH + timeline[4] * WIDTH) + (sequences * PITCH + units)


@triton.jit
def state_at(
    Operands: tl.tensor, pitch: tl.tensor, row: tl.tensor, timeline: tl.tuple, LAYER: tl.constexpr
) -> tl.tensor:
    """The h that `row` starts from."""
    return Operands + (row * pitch + timeline[4] * (pitch // LAYER.halves - LAYER.width))


@triton.jit
def load_bias(tensors: tl.tuple, timeline: tl.tuple, units: tl.tensor, LAYER: tl.constexpr) -> tl.tuple:
    return load_gates(tensors[2] + timeline[4] * 4 * LAYER.width + units, units < LAYER.width, LAYER.width)


@triton.jit
def carried_c(
    tensors: tl.tuple, timeline: tl.tuple, sequences: tl.tensor, units: tl.tensor, LAYER: tl.constexpr
) -> tl.tensor:
    return cells_at(tensors[5], timeline[3], timeline, sequences, units, LAYER.width, LAYER)


@triton.jit
def forward_inputs(
    tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, sequences: tl.tensor, units: tl.tensor,
    LAYER: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """What step n reads. Nothing here waits for a load, so a kernel can issue them a step early."""
    Gates, Scales = tensors[0], tensors[4]
    row, count = step_rows(timeline, n)
    live = sequences < count
    gates = cells_at(Gates, row, timeline, sequences, units, 4 * LAYER.width, LAYER)
    inputs = (load_gates(gates, live, LAYER.width), resets_before(timeline, n + 1, sequences))
    if Scales is not None:
        scales = ranges.scales_of(Scales, row) + sequences * 8
        inputs = inputs + (tl.load(scales, live, 0.0), tl.load(scales + 1 + timeline[4], live, 0.0))
    return inputs


@triton.jit
def forward_step(
    tensors: tl.tuple, timeline: tl.tuple, inputs: tl.tuple, from_state: tl.tuple, bias: tl.tuple,
    c: tl.tensor, units: tl.tensor, LAYER: tl.constexpr, FAST: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The h that the next step multiplies, rounded unless it will be split, and what `record_step` takes."""
    from_input, scaled = (), ()
    for k in tl.static_range(4):
        share = inputs[0][k]
        if LAYER.hidden < LAYER.width:  # an infinite input leaves NaN in the padding
            share = tl.where(units < LAYER.hidden, share, 0.0)
        from_input = from_input + (share if tensors[4] is None else share * inputs[2],)
        scaled = scaled + (from_state[k] if tensors[4] is None else from_state[k] * inputs[3],)
    h, c, gates = cell_forward(scaled, from_input, bias, c, FAST)
    passed = unless_reset(h if tensors[4] is None else h * ranges.H_GAIN, inputs[1], timeline)
    return passed if LAYER.halves == 2 else passed.to(tensors[3].dtype.element_ty), (h, c, gates, inputs[1])


@triton.jit
def next_state(
    tensors: tl.tuple, pitch: tl.tensor, timeline: tl.tuple, n: tl.tensor, sequences: tl.tensor,
    units: tl.tensor, LAYER: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Where step n leaves h for the next, and which sequences have both steps."""
    row, count = step_rows(timeline, n + 1)
    pointers = state_at(tensors[3], pitch, row, timeline, LAYER) + (sequences * pitch + units)
    return pointers, sequences < tl.minimum(count, step_rows(timeline, n)[1])


@triton.jit
def record_step(
    tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, results: tl.tuple, c_before: tl.tensor,
    sequences: tl.tensor, units: tl.tensor, LAYER: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Stores what no other program waits for, and returns the c that the next step starts from."""
    Gates, _, _, _, _, Cs, Y, Cells, _, _ = tensors
    h, c, gates, resets = results
    W: tl.constexpr = LAYER.width
    row, count = step_rows(timeline, n)
    live = sequences < count
    real = live & (units < LAYER.hidden) if LAYER.hidden < W else live
    tl.store(cells_at(Y, row, timeline, sequences, units, LAYER.hidden, LAYER), h, real)
    if Cells is not None:
        tl.store(cells_at(Cells, row, timeline, sequences, units, LAYER.hidden, LAYER), c, real)
    if LAYER.saves:
        tl.store(cells_at(Cs, 2 * timeline[3] + row, timeline, sequences, units, W, LAYER), c, live)
        store_gates(cells_at(Gates, row, timeline, sequences, units, 4 * W, LAYER), gates, live, W)
    return tl.where(live, unless_reset(c, resets, timeline), c_before)


@triton.jit
def record_last(
    tensors: tl.tuple, timeline: tl.tuple, Order: tl.tensor, layer: tl.tensor, c: tl.tensor,
    sequences: tl.tensor, units: tl.tensor, LAYER: tl.constexpr,
) -> None:  # fmt: skip
    """h is read back from the output, after a barrier, so that no register has to keep it."""
    H: tl.constexpr = LAYER.hidden
    batch, reverse = timeline[3], timeline[4]
    real = (sequences < batch) & (units < H)
    h = tl.load(
        tensors[6] + (end_rows(timeline, sequences, 1) * LAYER.directions + reverse) * H + units, real
    )
    slot = (layer * LAYER.directions + reverse).to(tl.int64) * batch
    at = (slot + unsorted(Order, sequences, batch)) * H + units
    tl.store(tensors[8] + at, h, real)
    tl.store(tensors[9] + at, c, real)


@triton.jit
def state_gradients(
    tensors: tl.tuple, timeline: tl.tuple, sequences: tl.tensor, units: tl.tensor, LAYER: tl.constexpr
) -> tl.tuple:
    """Pointers to dh and dc."""
    dh = cells_at(tensors[9], 0, timeline, sequences, units, LAYER.width, LAYER)
    return dh, dh + timeline[3] * LAYER.directions * LAYER.width


@triton.jit
def backward_inputs(
    tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, sequences: tl.tensor, units: tl.tensor,
    LAYER: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    Gates, _, Cs, _, DY, DCells, _, _, _, _ = tensors
    W: tl.constexpr = LAYER.width
    row, count = step_rows(timeline, n)
    live, history = sequences < count, 2 * timeline[3]
    before, count_before = step_rows(timeline, n - 1)
    begins = sequences >= count_before if timeline[0] is not None and LAYER.directions == 2 else n == 0
    before = tl.where(begins, 0, history + before)
    inputs = (
        load_gates(cells_at(Gates, row, timeline, sequences, units, 4 * W, LAYER), live, W),
        resets_before(timeline, n, sequences),
        tl.load(cells_at(Cs, before, timeline, sequences, units, W, LAYER), live, 0.0),
        tl.load(cells_at(Cs, history + row, timeline, sequences, units, W, LAYER), live, 0.0),
        tl.load(cells_at(DY, row, timeline, sequences, units, W, LAYER), live, 0.0),
    )
    if DCells is not None:
        inputs = inputs + (tl.load(cells_at(DCells, row, timeline, sequences, units, W, LAYER), live, 0.0),)
    return inputs


@triton.jit
def backward_step(
    tensors: tl.tuple, timeline: tl.tuple, inputs: tl.tuple, dh: tl.tensor, dc: tl.tensor, FAST: tl.constexpr
) -> tl.tuple:
    """From the later step's dh and dc: the gate gradients, and the earlier step's dc."""
    if tensors[5] is not None:
        dc += inputs[5]
    c_before = unless_reset(inputs[2], inputs[1], timeline)
    d_gates, dc = cell_backward(inputs[0], c_before, inputs[3], dh + inputs[4], dc, FAST)
    return d_gates, unless_reset(dc, inputs[1], timeline)


@triton.jit
def record_gradients(
    Matrix: tl.tensor, timeline: tl.tuple, n: tl.tensor, d_gates: tl.tuple, sequences: tl.tensor,
    units: tl.tensor, LAYER: tl.constexpr,
) -> None:  # fmt: skip
    row, count = step_rows(timeline, n)
    pointers = cells_at(Matrix, row, timeline, sequences, units, 4 * LAYER.width, LAYER)
    store_gates(pointers, d_gates, sequences < count, LAYER.width)


@triton.jit
def record_top(
    tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, top: tl.tensor, sequences: tl.tensor
) -> None:
    """`top` is each sequence's largest gate gradient among this program's units."""
    row, count = step_rows(timeline, n)
    tl.atomic_max(
        ranges.tops_of(tensors[8], row) + sequences * 4, ranges.bits(top), sequences < count, "relaxed"
    )
