"""Before the first product: the input and the weights cast and padded, and each target's logit."""

import triton
import triton.language as tl

from prescient_fast.kernels.dot import store_halves
from prescient_fast.kernels.head.halves import (
    BAND,
    RANGE_PARTS,
    SIDE,
    as_stored,
    finite_size,
    locate,
    logit_unit,
    unit_for,
)
from prescient_fast.kernels.loops import loop

_CERTAIN = tl.constexpr(1e30)  # the target's logit in a row that is left out


@triton.jit
def _load_band(
    Matrix: tl.tensor, rows: tl.tensor, live: tl.tensor, left: tl.tensor, width: tl.tensor
) -> tl.tensor:
    columns = left + tl.arange(0, SIDE)[None, :]
    at = Matrix + rows.to(tl.int64)[:, None] * width + columns
    return tl.load(at, live[:, None] & (columns < width), 0.0).to(tl.float32)


@triton.jit
def _store_band(
    Matrix: tl.tensor, height: tl.tensor, rows: tl.tensor, left: tl.tensor, depth: tl.tensor, x: tl.tensor,
    SPLIT: tl.constexpr,
) -> None:  # fmt: skip
    columns = left + tl.arange(0, SIDE)[None, :]
    at = Matrix + rows.to(tl.int64)[:, None] * depth + columns
    store_halves(at, height.to(tl.int64) * depth, x, columns < depth, SPLIT)


@triton.jit
def _largest(Matrix: tl.tensor, size: tl.tensor) -> tl.tensor:
    largest = tl.zeros((4096,), tl.float32)
    for start in loop(tl.program_id(0).to(tl.int64) * 4096, size, RANGE_PARTS * 4096):
        at = start + tl.arange(0, 4096)
        largest = tl.maximum(largest, finite_size(tl.load(Matrix + at, at < size, 0.0)))
    return tl.max(largest)


@triton.jit
def head_ranges_kernel(
    X: tl.tensor, Weight: tl.tensor, Ranges: tl.tensor, x_size: tl.tensor, weight_size: tl.tensor
) -> None:
    """Ranges is (2, RANGE_PARTS): the largest value in each part of the input, then of the weights."""
    tl.store(Ranges + tl.program_id(0), _largest(X, x_size))
    tl.store(Ranges + RANGE_PARTS + tl.program_id(0), _largest(Weight, weight_size))


@triton.jit
def _count_targets(
    Targets: tl.tensor, size: tl.tensor, vocabulary: tl.tensor, ignored: tl.tensor
) -> tl.tensor:
    count, wrong = tl.zeros((2048,), tl.int32), tl.zeros((2048,), tl.int32)
    for start in loop(0, size, 2048):
        at = start + tl.arange(0, 2048)
        words = tl.load(Targets + at, at < size, 0)
        kept = (at < size) & (words != ignored)
        count += kept.to(tl.int32)
        wrong += (kept & ((words < 0) | (words >= vocabulary))).to(tl.int32)
    tl.device_assert(tl.sum(wrong) == 0, "a target is out of bounds")
    return tl.sum(count)


@triton.jit(
    do_not_specialize=["first", "height", "size", "padded", "vocabulary", "ignored", "mean", "least_count"]
)
def head_operands_kernel(
    X: tl.tensor, Weight: tl.tensor, Biases: tl.tensor, Targets: tl.tensor, Ranges: tl.tensor,
    XHalves: tl.tensor, WeightHalves: tl.tensor,  # (height, depth) and (padded vocabulary, depth)
    Words: tl.tensor, TargetLogits: tl.tensor, RowSizes: tl.tensor,  # (height,). A word of -1 is left out
    Units: tl.tensor,  # of a product of the two operands, and of the weights
    Largest: tl.tensor,  # (2,), reset here for `head_losses_kernel`
    Groups: tl.tensor,  # (groups, 2): each one's weight, and what its sum is divided by
    group_weights: tl.tuple,
    first: tl.tensor, height: tl.tensor, size: tl.tensor, padded: tl.tensor, vocabulary: tl.tensor,
    width: tl.tensor, depth: tl.tensor, ignored: tl.tensor, mean: tl.tensor, least_count: tl.tensor,
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take bands of the chunk; with the first chunk, also groups and then bands of words."""
    program = tl.program_id(0)
    dtype: tl.constexpr = XHalves.dtype.element_ty
    x_unit, weight_unit = 1.0, 1.0
    if Ranges is not None:
        x_unit = unit_for(tl.max(tl.load(Ranges + tl.arange(0, RANGE_PARTS))))
        weight_unit = unit_for(tl.max(tl.load(Ranges + RANGE_PARTS + tl.arange(0, RANGE_PARTS))))
    if program == 0:
        tl.store(Units + tl.arange(0, 2), tl.where(tl.arange(0, 2) == 0, x_unit * weight_unit, weight_unit))
        tl.store(Largest + tl.arange(0, 2), 0.0)

    beyond = program - height // BAND
    if beyond < 0:
        local = program * BAND + tl.arange(0, BAND)
        group, rows, live = locate(local, first, size, padded)
        words = tl.full((BAND,), -1, tl.int64) if Targets is None else tl.load(Targets + rows, live, -1)
        kept = (words != ignored) & (words >= 0) & (words < vocabulary)
        terms, sizes = tl.zeros((BAND, SIDE), tl.float32), tl.zeros((BAND, SIDE), tl.float32)
        for left in loop(0, depth, SIDE):
            x = _load_band(X, rows, live, left, width)
            sizes = tl.maximum(sizes, finite_size(x))
            x *= 1 / x_unit
            _store_band(XHalves, height, local, left, depth, x, TILE.split)
            own = _load_band(Weight, words, kept, left, width) * (1 / weight_unit)
            terms += as_stored(x, dtype, TILE.split) * as_stored(own, dtype, TILE.split)
        logits = tl.sum(terms, 1) * (x_unit * weight_unit)
        if Biases is not None:
            logits += tl.load(Biases + group.to(tl.int64) * vocabulary + words, kept, 0.0)
        tl.store(Words + local, tl.where(kept, words, -1))
        tl.store(TargetLogits + local, tl.where(kept, logits * logit_unit(TILE), _CERTAIN))
        tl.store(RowSizes + local, tl.max(sizes, 1))
    elif beyond < len(group_weights):
        if Targets is not None:
            count = _count_targets(Targets + beyond.to(tl.int64) * size, size, vocabulary, ignored)
            tl.store(Groups + 2 * beyond + 1, tl.where(mean != 0, tl.maximum(count, least_count), 1))
        for number in tl.static_range(len(group_weights)):
            tl.store(Groups + 2 * number, group_weights[number], beyond == number)
    else:
        band = (beyond - len(group_weights)) * BAND + tl.arange(0, BAND)
        for left in loop(0, depth, SIDE):
            weights = _load_band(Weight, band, band < vocabulary, left, width) * (1 / weight_unit)
            _store_band(
                WeightHalves, tl.cdiv(vocabulary, SIDE) * SIDE, band, left, depth, weights, TILE.split
            )
