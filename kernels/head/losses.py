"""After the first product: each row's loss and the factors of its gradient, and the sums of the losses."""

import triton
import triton.language as tl

from prescient_fast.kernels.head.halves import (
    BAND,
    HEADROOM,
    LOWEST,
    exponential,
    finite_size,
    locate,
    logit_unit,
    power_of_two_below,
)
from prescient_fast.kernels.loops import loop

_TILES = tl.constexpr(64)  # whose statistics are read at once

# The rows of `Factors`. A word's term is GAIN * exp(logit - SHIFT), times HEADROOM in fp16, and the
# target's is OWN_TERM. The logits' gradient is SCALE * (term - SPREAD_SHARE * spread).
SHIFT, GAIN, OWN_TERM, SPREAD_SHARE, SCALE = (tl.constexpr(row) for row in range(5))


@triton.jit
def with_targets(
    exps: tl.tensor, Words: tl.tensor, Factors: tl.tensor, Spread: tl.tensor,
    height: tl.tensor, rows: tl.tensor, words: tl.tensor, vocabulary: tl.tensor,
) -> tl.tensor:  # fmt: skip
    own = words[None, :] == tl.load(Words + rows)[:, None]
    exps = tl.where(own, tl.load(Factors + OWN_TERM * height + rows)[:, None], exps)
    if Spread is not None:
        spread = tl.load(Spread + words, words < vocabulary, 0.0)
        exps -= tl.load(Factors + SPREAD_SHARE * height + rows)[:, None] * spread[None, :]
    return exps


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """Goldberg's form: the error of rounding `1 + x` cancels."""
    return tl.where(1 + x == 1, x, tl.log(1 + x) * (x / ((1 + x) - 1)))


@triton.jit(do_not_specialize=["first", "size", "padded", "tiles"])
def head_losses_kernel(
    Statistics: tl.tensor, Words: tl.tensor, TargetLogits: tl.tensor, RowSizes: tl.tensor,
    Groups: tl.tensor, RowWeights: tl.tensor, Smoothing: tl.tensor,
    Losses: tl.tensor,  # for the caller's rows
    Factors: tl.tensor,  # (5, height), or None if no gradient is wanted
    Largest: tl.tensor,  # (2,): of the scaled inputs, and of the scales
    first: tl.tensor, size: tl.tensor, padded: tl.tensor, tiles: tl.tensor,
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    height, local = tl.num_programs(0) * BAND, tl.program_id(0) * BAND + tl.arange(0, BAND)
    group, rows, live = locate(local, first, size, padded)
    words, target_logit = tl.load(Words + local), tl.load(TargetLogits + local)
    kept = words >= 0

    shift = tl.full((BAND,), LOWEST, tl.float32)
    others, lead = tl.zeros((BAND,), tl.float32), tl.zeros((BAND,), tl.float32)
    for start in loop(0, tiles, _TILES):
        own = start + tl.arange(0, _TILES)[:, None]
        At = Statistics + own * height + local[None, :]
        shifts, before = tl.load(At, own < tiles, LOWEST), shift
        shift = tl.maximum(shift, tl.max(shifts, 0))
        sums = tl.load(At + tiles * height, own < tiles, 0.0) * exponential(shifts - shift[None, :], TILE)
        others = others * exponential(before - shift, TILE) + tl.sum(sums, 0)
        if Smoothing is not None:
            lead += tl.sum(tl.load(At + 2 * tiles * height, own < tiles, 0.0), 0)

    # The target's term stays apart from the others, so that a small loss is not lost in a difference.
    gap = shift - target_logit
    smaller = exponential(-tl.abs(gap), TILE)
    others_unit, target_term = tl.where(gap > 0, 1.0, smaller), tl.where(gap > 0, smaller, 1.0)
    total = others * others_unit + target_term
    loss = tl.where(gap > 0, gap * (1 / logit_unit(TILE)) + tl.log(total), _log1p(others * others_unit))
    share = tl.zeros((BAND,), tl.float32)
    if Smoothing is not None:
        share = tl.load(Smoothing + rows, kept, 0.0)
        loss += share * lead * (1 / logit_unit(TILE))
    tl.store(Losses + rows, tl.where(kept, loss, 0.0), live)

    if Factors is not None:
        scale, gain = others_unit / total, tl.full((BAND,), 1.0, tl.float32)
        miss = others * scale
        if TILE.narrow:  # the row's largest term goes to about HEADROOM
            largest = tl.where(share > miss, share, miss)
            gain = tl.where(largest == 0, 0.0, power_of_two_below(scale / largest))
            scale = tl.where(gain == 0, largest, scale / gain) * (1 / HEADROOM)
        tl.store(Factors + SHIFT * height + local, shift)
        tl.store(Factors + GAIN * height + local, gain)
        tl.store(Factors + OWN_TERM * height + local, tl.where(scale == 0, 0.0, (share - miss) / scale))
        tl.store(Factors + SPREAD_SHARE * height + local, tl.where(scale == 0, 0.0, share / scale))

        scale *= tl.load(Groups + 2 * group) / tl.load(Groups + 2 * group + 1)
        if RowWeights is not None:
            scale *= tl.load(RowWeights + rows, kept, 0.0)
        scale = tl.where(kept, scale, 0.0)
        tl.store(Factors + SCALE * height + local, scale)
        tl.atomic_max(Largest, tl.max(finite_size(scale * tl.load(RowSizes + local))), sem="relaxed")
        tl.atomic_max(Largest + 1, tl.max(finite_size(scale)), sem="relaxed")


@triton.jit(do_not_specialize=["groups", "size"])
def head_totals_kernel(
    Losses: tl.tensor, RowWeights: tl.tensor, Groups: tl.tensor, Parts: tl.tensor, Total: tl.tensor,
    groups: tl.tensor, size: tl.tensor,
) -> None:  # fmt: skip
    """One program, so the order of the sum is fixed."""
    total = 0.0
    for group in loop(groups):
        sums = tl.zeros((4096,), tl.float32)
        for start in loop(0, size, 4096):
            at = start + tl.arange(0, 4096)
            losses = tl.load(Losses + group * size + at, at < size, 0.0)
            if RowWeights is not None:
                losses *= tl.load(RowWeights + group * size + at, at < size, 0.0)
            sums += losses
        part = tl.sum(sums) / tl.load(Groups + 2 * group + 1)
        tl.store(Parts + group, part)
        total += part * tl.load(Groups + 2 * group)
    tl.store(Total, total)
