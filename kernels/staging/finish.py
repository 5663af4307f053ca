"""Crops, masks, rescales and casts a backward pass's padded products into the user's gradients."""

import triton
import triton.language as tl

from prescient_fast.kernels import ranges
from prescient_fast.kernels.staging import blocks
from prescient_fast.kernels.staging.blocks import TERMS, UNITS, dropped, either
from prescient_fast.kernels.timeline import unsorted


@triton.jit
def _unscaled(values: tl.tensor, Tops: tl.tensor, WHICH: tl.constexpr) -> tl.tensor:
    values = values.to(tl.float32)
    if Tops is not None:
        exponents = tl.load(Tops + WHICH)  # two factors, as their product may be past fp32's range
        values = values * ranges.power(exponents // 2) * ranges.power(exponents - exponents // 2)
    return values


@triton.jit
def _bias_gradient(Sums: tl.tensor, parts: tl.tensor, rows: tl.tensor, C: tl.constexpr) -> tl.tensor:
    total, first = tl.zeros((64, UNITS), tl.float32), parts * 0
    while first < parts:
        at = first + tl.arange(0, 64)[:, None]
        total += tl.load(Sums + at * C.gates + rows[None, :], at < parts, 0.0)
        first += 64
    return tl.sum(total, 0)


@triton.jit
def _finish_weights(forward: tl.tuple, backward: tl.tuple, sources: tl.tuple, C: tl.constexpr) -> None:
    Product, Sums, parts, Tops, Kept, gain = sources
    reverse, rows, own, real, across = blocks.weight_block(tl.program_id(0), C)
    starts = Product + rows.to(tl.int64) * (C.width + C.between)
    of_x, of_h = starts + (1 - reverse) * C.width, starts + reverse * C.between
    if forward[2] is not None:  # noqa: SIM102  (the outer test is made at compile time)
        if across == 0:
            bias = tl.load(of_x + C.terms) if Sums is None else _bias_gradient(Sums, parts, rows, C)
            for k in tl.static_range(2, 4):
                tl.store(either(forward[k], backward[k], reverse) + own, bias, real)
    own, real = own[:, None], real[:, None]
    if across < blocks.input_blocks(C):
        terms = across * TERMS + tl.arange(0, TERMS)[None, :]
        values = _unscaled(tl.load(of_x[:, None] + terms, terms < C.terms), Tops, 0)
        tl.store(
            either(forward[0], backward[0], reverse) + own * C.inputs + terms,
            values,
            real & (terms < C.inputs),
        )
    else:
        terms = (across - blocks.input_blocks(C)) * TERMS + tl.arange(0, TERMS)[None, :]
        at, inside = own * C.hidden + terms, real & (terms < C.hidden)
        values = _unscaled(tl.load(of_h[:, None] + terms, terms < C.width), Tops, 1)
        values = dropped(values, Kept, reverse * 4 * C.hidden * C.hidden + at, inside, gain)
        tl.store(either(forward[1], backward[1], reverse) + at, values, inside)


@triton.jit
def _finish_input(
    DX: tl.tensor, sources: tl.tuple, block: tl.tensor, count: tl.tensor, C: tl.constexpr
) -> None:
    Product, Scales, Tops, Kept, gain = sources
    rows, live = blocks.row_block(block, count, C)
    rows = rows.to(tl.int64)
    for first in range(0, C.inputs, C.block_columns):
        columns = first + tl.arange(0, C.block_columns)[None, :]
        values = tl.load(Product + rows * C.terms + columns, columns < C.terms).to(tl.float32)
        if Tops is not None:
            values = values * tl.load(Scales) * ranges.scale_for(tl.load(ranges.tops_of(Tops, rows)))[0]
        at, real = rows * C.inputs + columns, live & (columns < C.inputs)
        tl.store(DX + at, dropped(values, Kept, at, real, gain), real)


@triton.jit
def _finish_state(
    gradients: tl.tuple, DState: tl.tensor, Order: tl.tensor, block: tl.tensor, batch: tl.tensor,
    layer: tl.tensor, C: tl.constexpr,
) -> None:  # fmt: skip
    rows, live = blocks.row_block(block, batch * C.directions, C)
    slots = (layer * C.directions + rows % C.directions).to(tl.int64) * batch
    starts = (slots + unsorted(Order, rows // C.directions, batch)) * C.hidden
    for first in range(0, C.hidden, C.block_columns):
        units = first + tl.arange(0, C.block_columns)[None, :]
        for k in tl.static_range(2):
            values = tl.load(DState + (k * batch * C.directions + rows) * C.width + units, units < C.width)
            tl.store(gradients[k] + starts + units, values, live & (units < C.hidden))


@triton.jit(do_not_specialize=["parts", "batch", "count", "layer"])
def finish(
    DState: tl.tensor, InputProduct: tl.tensor, WeightProduct: tl.tensor,
    Sums: tl.tensor, parts: tl.tensor,  # see `narrow`; else the operands' 1 has summed the bias's gradient
    Scales: tl.tensor, Tops: tl.tensor,
    KeptInputs: tl.tensor, input_gain: tl.tensor, KeptWeights: tl.tensor, weight_gain: tl.tensor,
    # the gradients to write, or None:
    DX: tl.tensor, DH0: tl.tensor, DC0: tl.tensor,
    Input: tl.tensor, Recurrent: tl.tensor, InputBias: tl.tensor, RecurrentBias: tl.tensor,
    ReverseInput: tl.tensor, ReverseRecurrent: tl.tensor, ReverseInputBias: tl.tensor,
    ReverseRecurrentBias: tl.tensor,
    Order: tl.tensor, batch: tl.tensor, count: tl.tensor, layer: tl.tensor, C: tl.constexpr,
) -> None:  # fmt: skip
    block = tl.program_id(0)
    if Input is not None:
        if block < blocks.weight_blocks(C):
            forward = (Input, Recurrent, InputBias, RecurrentBias)
            backward = (ReverseInput, ReverseRecurrent, ReverseInputBias, ReverseRecurrentBias)
            _finish_weights(
                forward, backward, (WeightProduct, Sums, parts, Tops, KeptWeights, weight_gain), C
            )
            return
        block -= blocks.weight_blocks(C)
    if DX is not None:
        if block < tl.cdiv(count, C.block_rows):
            _finish_input(DX, (InputProduct, Scales, Tops, KeptInputs, input_gain), block, count, C)
            return
        block -= tl.cdiv(count, C.block_rows)
    if DH0 is not None:
        _finish_state((DH0, DC0), DState, Order, block, batch, layer, C)
