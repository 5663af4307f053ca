"""The first product, fused with the exponential: the logits never reach memory."""

import triton
import triton.language as tl

from prescient_fast.kernels.dot import store_halves
from prescient_fast.kernels.head.halves import (
    HEADROOM,
    INFINITY,
    LOWEST,
    SIDE,
    exponential,
    logit_unit,
)
from prescient_fast.kernels.head.losses import GAIN, SCALE, SHIFT, with_targets
from prescient_fast.kernels.head.product import product_tile

_SLACK = tl.constexpr(40.0)  # bits by which a term may exceed 1 in bf16, leaving room for the other factors


@triton.jit
def logits_tile(
    X: tl.tensor, Weight: tl.tensor, Biases: tl.tensor, Units: tl.tensor,
    first: tl.tensor, padded: tl.tensor, vocabulary: tl.tensor, depth: tl.tensor, TILE: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """This program's logits in `logit_unit`s, -inf in the padding, and its rows and words."""
    rows, words = tl.program_id(0) * SIDE + tl.arange(0, SIDE), tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    bias = tl.where(words < vocabulary, 0.0, -INFINITY)
    if Biases is not None:
        group = ((first + tl.program_id(0) * SIDE) // padded).to(tl.int64)
        bias += tl.load(Biases + group * vocabulary + words, words < vocabulary, 0.0)
    unit = tl.load(Units) * logit_unit(TILE)
    x_low, weight_low = tl.num_programs(0) * SIDE, tl.num_programs(1) * SIDE
    total = product_tile(X, depth, x_low, Weight, depth, weight_low, 0, depth, False, False, TILE)
    return total * unit + (bias * logit_unit(TILE))[None, :], rows, words


@triton.jit(do_not_specialize=["first", "padded", "vocabulary"])
def head_exponentials_kernel(
    X: tl.tensor, Weight: tl.tensor, Biases: tl.tensor, Units: tl.tensor,
    Words: tl.tensor, TargetLogits: tl.tensor, Spread: tl.tensor,
    Exps: tl.tensor,  # (height, padded vocabulary): exp(logit - shift), and 0 for the target; or None
    Statistics: tl.tensor,  # (2 or 3, tiles, height): the shift, the sum, the target's lead over the spread
    first: tl.tensor, padded: tl.tensor, vocabulary: tl.tensor, depth: tl.tensor, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Terms are stored before the row's peak is known, so each tile has a shift of its own.

    In bf16 that is nearly always the target's logit, and the row is then ready for the next product.
    """
    height, tiles = tl.num_programs(0) * SIDE, tl.num_programs(1)
    local = tl.program_id(0) * SIDE + tl.arange(0, SIDE)
    target, target_logit = tl.load(Words + local), tl.load(TargetLogits + local)
    logits, rows, words = logits_tile(X, Weight, Biases, Units, first, padded, vocabulary, depth, TILE)
    Own = Statistics + tl.program_id(1) * height + rows
    if Spread is not None:
        leads = tl.where(words[None, :] < vocabulary, target_logit[:, None] - logits, 0.0)
        tl.store(
            Own + 2 * tiles * height, tl.sum(leads * tl.load(Spread + words, words < vocabulary, 0.0), 1)
        )

    logits = tl.where(words[None, :] == target[:, None], -INFINITY, logits)
    shift = tl.maximum(tl.max(logits, 1), LOWEST)
    if not TILE.narrow:
        shift = tl.maximum(shift - _SLACK, target_logit)
    exps = exponential(logits - shift[:, None], TILE)
    tl.store(Own, shift)
    tl.store(Own + tiles * height, tl.sum(exps, 1))
    if Exps is not None:
        _store_tile(Exps, exps * HEADROOM if TILE.narrow else exps, rows, words, TILE)


@triton.jit(do_not_specialize=["first", "padded", "vocabulary"])
def head_second_pass_kernel(
    X: tl.tensor, Weight: tl.tensor, Biases: tl.tensor, Units: tl.tensor,
    Words: tl.tensor, Factors: tl.tensor, Spread: tl.tensor, Exps: tl.tensor,
    BiasParts: tl.tensor,  # (tiles of rows, padded vocabulary)
    first: tl.tensor, padded: tl.tensor, vocabulary: tl.tensor, depth: tl.tensor, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Stores the terms in their final form, and sums the bias's gradient before they are rounded.

    TF32 allows a product to round its operands, but torch's bias gradient is a plain sum in fp32.
    """
    height = tl.num_programs(0) * SIDE
    logits, rows, words = logits_tile(X, Weight, Biases, Units, first, padded, vocabulary, depth, TILE)
    shift, gain = tl.load(Factors + SHIFT * height + rows), tl.load(Factors + GAIN * height + rows)
    exps = exponential(logits - shift[:, None], TILE) * (gain * HEADROOM)[:, None]
    exps = with_targets(exps, Words, Factors, Spread, height, rows, words, vocabulary)
    _store_tile(Exps, exps, rows, words, TILE)
    sums = tl.sum(exps * tl.load(Factors + SCALE * height + rows)[:, None], 0)
    tl.store(BiasParts + tl.program_id(0) * tl.num_programs(1) * SIDE + words, sums)


@triton.jit
def _store_tile(
    Exps: tl.tensor, exps: tl.tensor, rows: tl.tensor, words: tl.tensor, TILE: tl.constexpr
) -> None:
    height = tl.num_programs(0) * SIDE
    if TILE.descriptors:
        top, left, high = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE, exps.to(Exps.dtype)
        Exps.store([top, left], high)
        if TILE.split:
            Exps.store([height + top, left], (exps - high.to(tl.float32)).to(Exps.dtype))
    else:
        pitch = tl.num_programs(1).to(tl.int64) * SIDE
        store_halves(Exps + rows[:, None] * pitch + words[None, :], height * pitch, exps, None, TILE.split)
