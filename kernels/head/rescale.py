"""Between the first product and the other two: their operands, in final form."""

import triton
import triton.language as tl

from prescient_fast.kernels.dot import store_halves
from prescient_fast.kernels.head.halves import BAND, SIDE, exponential, locate, unit_for
from prescient_fast.kernels.head.losses import GAIN, OWN_TERM, SCALE, SHIFT, with_targets
from prescient_fast.kernels.loops import loop


@triton.jit(do_not_specialize=["first", "size", "padded", "vocabulary"])
def head_rescale_kernel(
    Factors: tl.tensor, Statistics: tl.tensor, Words: tl.tensor, TargetLogits: tl.tensor, Spread: tl.tensor,
    Exps: tl.tensor,  # None where a second pass stores them, and sums the biases' gradients
    Largest: tl.tensor, X: tl.tensor,
    Scaled: tl.tensor,  # (height, columns): `scale * x`, then from `bias_start` two columns for each group
    ColumnUnits: tl.tensor,  # (columns,), of Scaled
    first: tl.tensor, size: tl.tensor, padded: tl.tensor, vocabulary: tl.tensor,
    width: tl.tensor, bias_start: tl.tensor, columns: tl.tensor, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """The grid's second axis shares out the vocabulary."""
    height, local = tl.num_programs(0) * BAND, tl.program_id(0) * BAND + tl.arange(0, BAND)
    if Scaled is not None:  # noqa: SIM102  (the outer test is made at compile time)
        if tl.program_id(1) == 0:
            group, rows, live = locate(local, first, size, padded)
            scale = tl.load(Factors + SCALE * height + local)[:, None]
            x_unit = unit_for(tl.load(Largest))
            bias_unit = 1.0 if Exps is None else unit_for(tl.load(Largest + 1))
            whole = tl.zeros_like(scale) if Exps is None else scale * (1 / bias_unit)
            # One column of half precision would round all of a mean's scales the same way.
            high = whole.to(Scaled.dtype.element_ty).to(tl.float32)
            for left in loop(0, columns, SIDE):
                own = left + tl.arange(0, SIDE)[None, :]
                x = tl.load(X + rows[:, None] * width + own, live[:, None] & (own < width), 0.0)
                pair = own - bias_start - 2 * group[:, None]
                for_bias = tl.where(pair == 0, high, tl.where(pair == 1, whole - high, 0.0))
                scaled = tl.where(own < bias_start, x * scale * (1 / x_unit), for_bias)
                At = Scaled + local[:, None] * columns + own
                store_halves(At, height * columns, scaled, own < columns, TILE.split)
                units = tl.where(own < bias_start, x_unit, bias_unit)
                tl.store(ColumnUnits + own, units, (own < columns) & (tl.program_id(0) == 0))
    if Exps is not None:
        _shift_terms(Exps, Factors, Statistics, Words, TargetLogits, Spread, height, local, vocabulary, TILE)


@triton.jit
def _shift_terms(
    Exps: tl.tensor, Factors: tl.tensor, Statistics: tl.tensor, Words: tl.tensor, TargetLogits: tl.tensor,
    Spread: tl.tensor, height: tl.tensor, local: tl.tensor, vocabulary: tl.tensor, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Brings each tile from its own shift to the row's, and writes the target's term."""
    shift, gain = tl.load(Factors + SHIFT * height + local), tl.load(Factors + GAIN * height + local)
    tiles = tl.cdiv(vocabulary, SIDE)
    end, pitch = tiles, tiles.to(tl.int64) * SIDE
    if not TILE.narrow and Spread is None:
        ready = tl.max((shift != tl.load(TargetLogits + local)).to(tl.int32)) == 0
        end, targets = tl.where(ready, 0, tiles), tl.load(Words + local)
        own_terms = tl.load(Factors + OWN_TERM * height + local)
        tl.store(Exps + local * pitch + targets, own_terms, (targets >= 0) & ready & (tl.program_id(1) == 0))
    for tile in loop(tl.program_id(1), end, tl.num_programs(1)):
        words = tile * SIDE + tl.arange(0, SIDE)
        Terms = Exps + local[:, None] * pitch + words[None, :]
        exps = tl.load(Terms).to(tl.float32)
        if TILE.split:
            exps += tl.load(Terms + height * pitch)
        exps *= (gain * exponential(tl.load(Statistics + tile * height + local) - shift, TILE))[:, None]
        exps = with_targets(exps, Words, Factors, Spread, height, local, words, vocabulary)
        store_halves(Terms, height * pitch, exps, None, TILE.split)
