"""Everything that a forward pass needs before its input product."""

import triton
import triton.language as tl

from prescient_fast.kernels import ranges
from prescient_fast.kernels.dot import store_halves
from prescient_fast.kernels.staging import blocks
from prescient_fast.kernels.staging.blocks import TERMS, dropped, either, load_rows
from prescient_fast.kernels.staging.peaks import weight_scales
from prescient_fast.kernels.timeline import locate, unsorted


@triton.jit
def _store(
    pointers: tl.tensor, LOW: tl.constexpr, values: tl.tensor, mask: tl.tensor, C: tl.constexpr
) -> None:
    store_halves(pointers, LOW, values, mask, C.halves == 2)


@triton.jit
def _stage_weights(parameters: tl.tuple, staged: tl.tuple, inverses: tl.tuple, C: tl.constexpr) -> None:
    forward, backward, Kept, gain = parameters
    reverse, rows, own, real, across = blocks.weight_block(tl.program_id(0), C)
    if across == 0:
        bias = tl.zeros(rows.shape, tl.float32)
        for k in tl.static_range(2, 4):
            if forward[k] is not None:
                bias += tl.load(either(forward[k], backward[k], reverse) + own, real, 0.0).to(tl.float32)
        tl.store(staged[2] + rows, bias)
    rows, own, real = rows[:, None], own[:, None], real[:, None]
    if across < blocks.input_blocks(C):
        terms = across * TERMS + tl.arange(0, TERMS)[None, :]
        source = either(forward[0], backward[0], reverse) + own * C.inputs + terms
        values = tl.load(source, real & (terms < C.inputs), 0.0).to(tl.float32)
        _store(
            staged[0] + rows * C.terms + terms, C.gates * C.terms, values * inverses[0], terms < C.terms, C
        )
    else:
        terms = (across - blocks.input_blocks(C)) * TERMS + tl.arange(0, TERMS)[None, :]
        at, inside = own * C.hidden + terms, real & (terms < C.hidden)
        values = tl.load(either(forward[1], backward[1], reverse) + at, inside, 0.0).to(tl.float32)
        values = dropped(values, Kept, reverse * 4 * C.hidden * C.hidden + at, inside, gain)
        _store(
            staged[1] + rows * C.width + terms, C.gates * C.width, values * inverses[1], terms < C.width, C
        )


@triton.jit
def _row_scales(source: tl.tuple, COUNT: tl.constexpr, C: tl.constexpr) -> tl.tuple:
    top = blocks.zeros(C)
    for first in range(0, COUNT, C.block_columns):
        top = tl.maximum(
            top, ranges.magnitude(load_rows(source, first + tl.arange(0, C.block_columns)[None, :], COUNT))
        )
    return ranges.scale_for(ranges.bits(tl.max(top, 1)[:, None]))


@triton.jit
def _stage_state(
    initial: tl.tuple, Before: tl.tensor, Cs: tl.tensor, carried: tl.tensor, begins: tl.tensor,
    inverse: tl.tensor, GIVEN: tl.constexpr, C: tl.constexpr,
) -> None:  # fmt: skip
    """The initial h, at the rows that `begins` marks, and the initial c. Unless GIVEN they are zero."""
    for first in range(0, C.width, C.block_columns):
        units = first + tl.arange(0, C.block_columns)[None, :]
        inside, h = begins & (units < C.width), blocks.zeros(C)
        c = h
        if GIVEN:
            h, c = load_rows(initial[0], units, C.hidden) * inverse, load_rows(initial[1], units, C.hidden)
        h = tl.where(h == h, h, float("nan"))  # a user's NaN might be Relay's mark
        _store(Before + units, C.total, h, inside, C)
        tl.store(Cs + units, c, inside)
        tl.store(Cs + carried + units, c, inside)


@triton.jit(
    do_not_specialize=[
        "step_stride", "row_stride", "mask_step_stride", "mask_row_stride",
        "steps", "batch", "count", "layer",
    ],
    do_not_specialize_on_alignment=["column_stride", "Mask"],
)  # fmt: skip
def stage_forward(
    # what is written; see `Forward`:
    Operands: tl.tensor, InputWeights: tl.tensor, Weights: tl.tensor, Bias: tl.tensor, Scales: tl.tensor,
    Cs: tl.tensor, Resets: tl.tensor, Scratch: tl.tensor, words: tl.tensor,
    # the user's tensors:
    X: tl.tensor, step_stride: tl.tensor, row_stride: tl.tensor, column_stride: tl.tensor,
    Mask: tl.tensor, mask_step_stride: tl.tensor, mask_row_stride: tl.tensor, H0: tl.tensor, C0: tl.tensor,
    Input: tl.tensor, Recurrent: tl.tensor, InputBias: tl.tensor, RecurrentBias: tl.tensor,
    ReverseInput: tl.tensor, ReverseRecurrent: tl.tensor, ReverseInputBias: tl.tensor,
    ReverseRecurrentBias: tl.tensor,
    KeptInputs: tl.tensor, input_gain: tl.tensor, KeptWeights: tl.tensor, weight_gain: tl.tensor,
    Peaks: tl.tensor, Table: tl.tensor, Order: tl.tensor, steps: tl.tensor, batch: tl.tensor,
    count: tl.tensor, layer: tl.tensor, C: tl.constexpr, MARKS: tl.constexpr, RUN: tl.constexpr,
) -> None:  # fmt: skip
    """With MARKS, every h that is yet to be written gets the mark that Relay waits on.

    X is None where a wavefront's feeders will bring it.
    """
    blocks.clear(Scratch, words)
    of_input, of_recurrent = (1.0, 1.0), (1.0, 1.0)
    if Scales is not None:
        of_input, of_recurrent = weight_scales(Peaks, weight_gain, C)
        if tl.program_id(0) == 0:
            tl.store(Scales, of_input[0])
            tl.store(Scales + 1, of_recurrent[0])
    if tl.program_id(0) < blocks.weight_blocks(C):
        forward = (Input, Recurrent, InputBias, RecurrentBias)
        backward = (ReverseInput, ReverseRecurrent, ReverseInputBias, ReverseRecurrentBias)
        staged, inverses = (InputWeights, Weights, Bias), (of_input[1], of_recurrent[1])
        _stage_weights((forward, backward, KeptWeights, weight_gain), staged, inverses, C)
        return

    rows, live = blocks.row_block(tl.program_id(0) - blocks.weight_blocks(C), count, C)
    t, sequence, is_first, is_last = locate(Table, steps, batch, rows)
    rows, user, kept = rows.to(tl.int64), unsorted(Order, sequence, batch), live
    if Mask is not None:
        reset = tl.load(Mask + t.to(tl.int64) * mask_step_stride + user * mask_row_stride) != 0
        tl.store(Resets + rows, reset, live)
        kept = live & ~reset

    if X is not None:
        starts = blocks.strided_rows(X, Table, rows, t, sequence, step_stride, row_stride, RUN)
        x, inverse = (starts, column_stride, live, KeptInputs, rows, input_gain), 1.0
        if Scales is not None:
            scale, inverse = _row_scales(x, C.inputs, C)
            ranges.record_scale(ranges.scales_of(Scales, rows), scale, of_input[0], live)
    for first in range(C.terms if X is None else 0, C.between, C.block_columns):
        columns = first + tl.arange(0, C.block_columns)[None, :]
        values = blocks.zeros(C) if X is None else load_rows(x, columns, C.inputs) * inverse
        values = tl.where(columns == C.terms, 1.0, values)
        _store(
            Operands + rows * C.pitch + C.width + columns, C.total, values, live & (columns < C.between), C
        )

    for reverse in tl.static_range(tl.constexpr(C.directions)):
        begins = live & (is_last if reverse else is_first)
        Before = Operands + rows * C.pitch + reverse * (C.total - C.width)
        if MARKS:
            for first in range(0, C.width, C.block_columns):
                units = first + tl.arange(0, C.block_columns)[None, :]
                mark = tl.full(units.shape, -1, tl.int16).to(Operands.dtype.element_ty, bitcast=True)
                tl.store(Before + units, mark, live & ~begins & (units < C.width))
        scale = tl.full(rows.shape, 1 / ranges.H_GAIN, tl.float32)
        if tl.max(begins.to(tl.int32)) > 0:
            cs, carried = Cs + (sequence * C.directions + reverse) * C.width, batch * C.directions * C.width
            if H0 is None:
                _stage_state(None, Before, cs, carried, begins, 1.0, False, C)
            else:
                at = (((layer * C.directions + reverse).to(tl.int64) * batch) + user) * C.hidden
                given = begins if reverse else begins & kept
                h0, c0 = (H0 + at, 1, given, None, rows, 1.0), (C0 + at, 1, given, None, rows, 1.0)
                h_inverse = 1.0
                if Scales is not None:
                    h_scale, h_inverse = _row_scales(h0, C.hidden, C)
                    scale = tl.where(begins, h_scale, scale)
                _stage_state((h0, c0), Before, cs, carried, begins, h_inverse, True, C)
        if Scales is not None:
            ranges.record_scale(ranges.scales_of(Scales, rows) + 1 + reverse, scale, of_recurrent[0], live)
