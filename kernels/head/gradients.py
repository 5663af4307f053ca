"""After the two products that give the gradients: their results in the caller's form."""

import triton
import triton.language as tl

from prescient_fast.kernels.head.halves import BAND, SIDE, locate
from prescient_fast.kernels.head.losses import SCALE
from prescient_fast.kernels.loops import loop

BLOCK = tl.constexpr(2048)


@triton.jit(do_not_specialize=["bands", "parts", "first", "height", "size", "padded", "tiles"])
def head_collect_kernel(
    Factors: tl.tensor, Units: tl.tensor,
    Parts: tl.tensor,  # (parts, height, depth), which add up to `Exps @ weights`
    Dx: tl.tensor,
    BiasParts: tl.tensor, Sums: tl.tensor,  # what a second pass found is added to each group's column
    bands: tl.tensor, parts: tl.tensor, first: tl.tensor, height: tl.tensor,
    size: tl.tensor, padded: tl.tensor, tiles: tl.tensor,
    width: tl.tensor, depth: tl.tensor, bias_start: tl.tensor, columns: tl.tensor,
) -> None:  # fmt: skip
    """Programs take bands of the chunk's input gradient, then each group's tiles of words."""
    program, lanes = tl.program_id(0), tl.arange(0, SIDE)
    if program < bands:
        if Dx is not None:
            local = program * BAND + tl.arange(0, BAND)
            _, rows, live = locate(local, first, size, padded)
            scale = tl.load(Factors + SCALE * height + local)[:, None]
            for left in loop(0, width, SIDE):
                own, dx = left + lanes[None, :], tl.zeros((BAND, SIDE), tl.float32)
                for part in loop(parts):
                    dx += tl.load(Parts + (part * height + local[:, None]) * depth + own, own < depth, 0.0)
                dx = dx * scale * tl.load(Units + 1)
                tl.store(Dx + rows[:, None] * width + own, dx, live[:, None] & (own < width))
    elif BiasParts is not None:
        group, words = (program - bands) // tiles, (program - bands) % tiles * SIDE + lanes
        start, total = group * padded - first, tl.zeros((SIDE,), tl.float32)
        for top in loop(tl.maximum(start, 0), tl.minimum(start + padded, height), SIDE):
            total += tl.load(BiasParts + top * tiles + words)
        At = Sums + words.to(tl.int64) * columns + bias_start + 2 * group
        tl.store(At, tl.load(At, first > 0, 0.0) + total)  # a checkpoint may hand back the same Sums


@triton.jit(do_not_specialize=["x_programs", "weight_programs", "vocabulary"])
def head_finish_kernel(
    Sums: tl.tensor,  # (padded vocabulary, columns): `Exps.T @ Scaled`
    ColumnUnits: tl.tensor, Upstream: tl.tensor,  # each is 1 if None
    EarlyDx: tl.tensor, Dx: tl.tensor, DWeight: tl.tensor, DBiases: tl.tensor,
    x_programs: tl.tensor, weight_programs: tl.tensor, x_size: tl.tensor, vocabulary: tl.tensor,
    width: tl.tensor, bias_start: tl.tensor, columns: tl.tensor,
) -> None:  # fmt: skip
    """Programs take blocks of the input's gradient, bands of the weight's, then tiles of the biases'."""
    upstream = 1.0 if Upstream is None else tl.load(Upstream).to(tl.float32)
    program = tl.program_id(0).to(tl.int64)
    if program < x_programs:
        if Dx is not None:
            at = program * BLOCK + tl.arange(0, BLOCK)
            tl.store(Dx + at, tl.load(EarlyDx + at, at < x_size) * upstream, at < x_size)
    elif program < x_programs + weight_programs:
        if DWeight is not None:
            unit = 1.0 if ColumnUnits is None else tl.load(ColumnUnits)
            band = (program - x_programs) * BAND + tl.arange(0, BAND)[:, None]
            for left in loop(0, width, SIDE):
                own = left + tl.arange(0, SIDE)[None, :]
                sums = tl.load(Sums + band * columns + own, own < columns)
                tl.store(
                    DWeight + band * width + own, sums * unit * upstream, (band < vocabulary) & (own < width)
                )
    elif DBiases is not None:
        bias_unit = 1.0 if ColumnUnits is None else tl.load(ColumnUnits + bias_start)
        block, blocks = program - x_programs - weight_programs, tl.cdiv(vocabulary, SIDE)
        group, words = block // blocks, block % blocks * SIDE + tl.arange(0, SIDE)
        Pair = Sums + words * columns + bias_start + 2 * group
        pairs = tl.load(Pair) + tl.load(Pair + 1)
        tl.store(DBiases + group * vocabulary + words, pairs * bias_unit * upstream, words < vocabulary)
