"""The programs between two layers. A chunk's rows are consecutive, and its feeders share out their blocks."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from prescient_fast.kernels import ranges
from prescient_fast.kernels.flags import signal, wait
from prescient_fast.kernels.gluon_tools import grid_of
from prescient_fast.kernels.staging.blocks import dropped, load_rows
from prescient_fast.kernels.timeline import step_rows
from prescient_fast.kernels.wavefront.pace import FED, WALKED, counter
from prescient_fast.kernels.wavefront.product import multiply, rows_layout


@gluon.jit
def _block(first: gl.tensor, end: gl.tensor, COLUMNS: gl.constexpr, FEED: gl.constexpr) -> gl.tuple:
    """Its rows and which of them exist, both flat so that a thread reads a row's scale once, and columns."""
    layout: gl.constexpr = rows_layout(COLUMNS, FEED.warps)
    rows = first + gl.arange(0, FEED.rows, gl.SliceLayout(1, layout))
    return rows, rows < end, grid_of(FEED.rows, COLUMNS, layout)[1]


@gluon.jit
def _gates(
    tensors: gl.tuple, first: gl.tensor, end: gl.tensor, column: gl.tensor, FEED: gl.constexpr
) -> None:
    """What staging and the input product do for a layer that has all its input."""
    Y, Kept, gain, Weights, Scales, Inputs, pitch, Gates = tensors
    rows, live, columns = _block(first, end, FEED.depth, FEED)
    source, inverse = (Y + rows[:, None] * FEED.hidden, 1, live[:, None], Kept, rows[:, None], gain), 1.0
    records = live & (column == 0)
    if Scales is not None:
        top = ranges.magnitude(load_rows(source, columns, FEED.hidden))
        for k in range(FEED.depth, FEED.hidden, FEED.depth):
            top = gl.maximum(top, ranges.magnitude(load_rows(source, k + columns, FEED.hidden)))
        scale, inverse = ranges.scale_for(ranges.bits(gl.max(top, 1)))
        ranges.record_scale(ranges.scales_of(Scales, rows), scale, gl.load(Scales), records)
        inverse = inverse[:, None]
    operands = (source, inverse, Weights, column)
    gates = multiply(
        operands, None if Inputs is None else (Inputs + rows[:, None] * pitch, records[:, None]), FEED
    )
    rows, live, columns = _block(first, end, FEED.columns, FEED)
    gl.store(Gates + rows[:, None] * (4 * FEED.width) + (column + columns), gates, live[:, None])


@gluon.jit
def _output_gradient(
    tensors: gl.tuple, first: gl.tensor, end: gl.tensor, column: gl.tensor, FEED: gl.constexpr
) -> None:
    """Adds to the lower layer's dy, which has the gradients of its own results."""
    DGates, Kept, gain, Weights, Scales, Tops, DY = tensors
    rows, live, _ = _block(first, end, FEED.depth, FEED)
    inverse = 1.0
    if Tops is not None:
        inverse = ranges.scale_for(gl.load(ranges.tops_of(Tops, rows), live, 0))[1][:, None]
    source = (DGates + rows[:, None] * (4 * FEED.width), 1, live[:, None], None, rows[:, None], 1.0)
    dy = multiply((source, inverse, Weights, column), None, FEED)
    rows, live, columns = _block(first, end, FEED.columns, FEED)
    if Tops is not None:
        dy = dy * gl.load(Scales) * ranges.scale_for(gl.load(ranges.tops_of(Tops, rows), live, 0))[0][:, None]
    rows, live, columns = rows[:, None], live[:, None], column + columns
    dy = dropped(dy, Kept, rows * FEED.hidden + columns, live & (columns < FEED.hidden), gain)
    pointers = DY + rows * FEED.width + columns
    gl.store(pointers, gl.load(pointers, live) + gl.where(columns < FEED.hidden, dy, 0.0), live)


@gluon.jit
def feed(
    tensors: gl.tuple, From: gl.tensor, To: gl.tensor, timeline: gl.tuple, shift: gl.tensor,
    feeder: gl.tensor, feeders: gl.tensor, TILE: gl.constexpr, FEED: gl.constexpr,
) -> None:  # fmt: skip
    """From and To are the counters of the layer that feeds, and of that which is fed."""
    steps = timeline[2]
    last = (steps - 1) >> shift
    for done in range(last + 1):
        chunk = last - done if FEED.backward else done
        first, sequences = step_rows(timeline, chunk << shift)
        end, count = step_rows(timeline, gl.minimum((chunk + 1) << shift, steps) - 1)
        end += count
        wait(counter(From, chunk, WALKED), (sequences + TILE.rows - 1) // TILE.rows * TILE.programs)
        for block in range(
            feeder, ((end - first).to(gl.int32) + FEED.rows - 1) // FEED.rows * FEED.across, feeders
        ):
            row, column = first + block // FEED.across * FEED.rows, block % FEED.across * FEED.columns
            if FEED.backward:
                _output_gradient(tensors, row, end, column, FEED)
            else:
                _gates(tensors, row, end, column, FEED)
        signal(counter(To, chunk, FED))
