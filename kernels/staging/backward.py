"""Everything that a backward pass needs before its recurrence."""

import triton
import triton.language as tl

from prescient_fast.kernels import ranges
from prescient_fast.kernels.layer import Columns
from prescient_fast.kernels.staging import blocks
from prescient_fast.kernels.timeline import locate, unsorted

_GATES, _UNITS = tl.constexpr(64), tl.constexpr(32)


@triton.constexpr_function
def transposed_blocks(columns: Columns) -> int:
    return columns.gates // _GATES.value * (columns.width // _UNITS.value)


@triton.jit
def _transpose(Weights: tl.tensor, Transposed: tl.tensor, W: tl.constexpr) -> None:
    top = tl.program_id(0) // (W // _UNITS) * _GATES
    Weights += top // (4 * W) * 4 * W * W
    Transposed += top // (4 * W) * 4 * W * W
    gates = (top % (4 * W) + tl.arange(0, _GATES))[:, None]
    units = (tl.program_id(0) % (W // _UNITS) * _UNITS + tl.arange(0, _UNITS))[None, :]
    tl.store(Transposed + units * 4 * W + gates, tl.load(Weights + gates * W + units))


@triton.jit(
    do_not_specialize=["step_stride", "row_stride", "steps", "batch", "count", "layer"],
    do_not_specialize_on_alignment=["column_stride"],
)
def stage_backward(
    # what is written; see `Backward`:
    Transposed: tl.tensor, DY: tl.tensor, DCells: tl.tensor, Tops: tl.tensor, DState: tl.tensor,
    Scratch: tl.tensor, words: tl.tensor,
    Weights: tl.tensor, Cs: tl.tensor,
    # the gradients that autograd brings, any of which may be None:
    OfOutput: tl.tensor, step_stride: tl.tensor, row_stride: tl.tensor, column_stride: tl.tensor,
    OfCells: tl.tensor, OfLastH: tl.tensor, OfLastC: tl.tensor,
    Table: tl.tensor, Order: tl.tensor, steps: tl.tensor, batch: tl.tensor, count: tl.tensor,
    layer: tl.tensor, C: tl.constexpr, RUN: tl.constexpr,
) -> None:  # fmt: skip
    blocks.clear(Scratch, words)
    if Tops is not None:
        tl.store(Tops + tl.arange(0, 4), 0, tl.program_id(0) == 0)
    if tl.program_id(0) < transposed_blocks(C):
        _transpose(Weights, Transposed, C.width)
        return

    H: tl.constexpr = C.hidden
    PITCH: tl.constexpr = C.directions * C.width
    rows, live = blocks.row_block(tl.program_id(0) - transposed_blocks(C), count, C)
    t, sequence, is_first, is_last = locate(Table, steps, batch, rows)
    rows, user = rows.to(tl.int64), unsorted(Order, sequence, batch)
    zeros = blocks.zeros(C)
    for reverse in tl.static_range(tl.constexpr(C.directions)):
        ends, bound = live & (is_first if reverse else is_last), zeros
        last = ((layer * C.directions + reverse).to(tl.int64) * batch + user) * H
        for first in range(0, C.width, C.block_columns):
            units = first + tl.arange(0, C.block_columns)[None, :]
            real, inside, at = units < H, units < C.width, reverse * C.width + units
            dy, dc, d_cell = zeros, zeros, zeros
            if OfOutput is not None:
                starts = blocks.strided_rows(OfOutput, Table, rows, t, sequence, step_stride, row_stride, RUN)
                columns = (reverse * H + units).to(tl.int64)
                dy = tl.load(starts + columns * column_stride, live & real, 0.0).to(tl.float32)
            if OfLastH is not None:
                dy += tl.load(OfLastH + last + units, ends & real, 0.0).to(tl.float32)
            if OfLastC is not None:
                dc = tl.load(OfLastC + last + units, ends & real, 0.0).to(tl.float32)
            if OfCells is not None:
                d_cell = tl.load(OfCells + (rows * C.directions + reverse) * H + units, real, 0.0).to(
                    tl.float32
                )
                tl.store(DCells + rows * PITCH + at, d_cell, live & inside)
            tl.store(DY + rows * PITCH + at, dy, live & inside)
            tl.store(DState + (batch + sequence) * PITCH + at, dc, ends & inside)
            if Tops is not None:
                bound = tl.maximum(bound, ranges.magnitude(dy))
                if OfLastC is not None or OfCells is not None:
                    matters = (ends if OfCells is None else live) & real
                    c = tl.load(Cs + (rows + 2 * batch) * PITCH + at, matters, 0.0)
                    bound = tl.maximum(bound, ranges.cell_bound(dc + d_cell, c))
        if Tops is not None:
            tl.store(ranges.tops_of(Tops, rows) + 1 + reverse, ranges.bits(tl.max(bound, 1)[:, None]), live)
    if Tops is not None:
        tl.store(ranges.tops_of(Tops, rows), 0, live)
