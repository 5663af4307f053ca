"""Each row's normaliser, loss, first choice and entropy, for evaluation. Nothing is kept for a gradient."""

import triton
import triton.language as tl

from prescient_fast.kernels.head.halves import BAND, LOWEST, SIDE, exponential, logit_unit
from prescient_fast.kernels.head.logits import logits_tile
from prescient_fast.kernels.loops import loop

_TILES = tl.constexpr(64)  # whose statistics are read at once


@triton.jit(do_not_specialize=["vocabulary"])
def score_tiles_kernel(
    X: tl.tensor, Weight: tl.tensor, Bias: tl.tensor, Units: tl.tensor,
    Statistics: tl.tensor,  # (4, tiles, height): the peak, the sum, the peak's place, the first moment
    vocabulary: tl.tensor, depth: tl.tensor, CHOICE: tl.constexpr, ENTROPY: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    height, tiles = tl.num_programs(0) * SIDE, tl.num_programs(1)
    logits, rows, _ = logits_tile(X, Weight, Bias, Units, 0, height, vocabulary, depth, TILE)
    peak = tl.maximum(tl.max(logits, 1), LOWEST)
    below = logits - peak[:, None]
    exps = exponential(below, TILE)
    Own = Statistics + tl.program_id(1) * height + rows
    tl.store(Own, peak)
    tl.store(Own + tiles * height, tl.sum(exps, 1))
    if CHOICE:
        places = tl.where(below < 0, SIDE - 1, tl.arange(0, SIDE)[None, :])
        tl.store(Own + 2 * tiles * height, tl.min(places, 1))
    if ENTROPY:
        tl.store(Own + 3 * tiles * height, tl.sum(exps * tl.maximum(below, LOWEST), 1))


@triton.jit(do_not_specialize=["first", "size", "vocabulary"])
def score_rows_kernel(
    Statistics: tl.tensor, Words: tl.tensor, TargetLogits: tl.tensor,
    Normalisers: tl.tensor, Losses: tl.tensor, Choices: tl.tensor, Entropies: tl.tensor,
    first: tl.tensor, size: tl.tensor, vocabulary: tl.tensor, TILE: tl.constexpr,
) -> None:  # fmt: skip
    height, local = tl.num_programs(0) * BAND, tl.program_id(0) * BAND + tl.arange(0, BAND)
    rows, tiles = first + local, tl.cdiv(vocabulary, SIDE)
    peak, best = tl.full((BAND,), LOWEST, tl.float32), tl.zeros((BAND,), tl.int32)
    for start in loop(0, tiles, _TILES):
        own = start + tl.arange(0, _TILES)[:, None]
        peaks = tl.load(Statistics + own * height + local[None, :], own < tiles, LOWEST)
        highest = tl.max(peaks, 0)
        best = tl.where(highest > peak, tl.min(tl.where(peaks == highest[None, :], own, tiles), 0), best)
        peak = tl.maximum(peak, highest)
    total, moment = tl.zeros((BAND,), tl.float32), tl.zeros((BAND,), tl.float32)
    for start in loop(0, tiles, _TILES):
        own = start + tl.arange(0, _TILES)[:, None]
        At = Statistics + own * height + local[None, :]
        below = tl.maximum(tl.load(At, own < tiles, LOWEST) - peak[None, :], LOWEST)
        factors = exponential(below, TILE)
        sums = tl.load(At + tiles * height, own < tiles, 0.0) * factors
        total += tl.sum(sums, 0)
        if Entropies is not None:
            moment += tl.sum(tl.load(At + 3 * tiles * height, own < tiles, 0.0) * factors + sums * below, 0)

    nats, log_total = 1 / logit_unit(TILE), tl.log(total)
    tl.store(Normalisers + rows, peak * nats + log_total, rows < size)
    if Losses is not None:
        loss = (peak - tl.load(TargetLogits + local)) * nats + log_total
        tl.store(Losses + rows, tl.where((tl.load(Words + local) < 0) | (loss < 0), 0.0, loss), rows < size)
    if Choices is not None:
        place = tl.load(Statistics + (2 * tiles + best) * height + local).to(tl.int32)
        tl.store(Choices + rows, tl.minimum(best * SIDE + place, vocabulary - 1), rows < size)
    if Entropies is not None:
        tl.store(Entropies + rows, log_total - moment / total * nats, rows < size)
