"""The pass over fp32 gate gradients: it sums the bias's gradient and, if they are scaled, makes them fp16.

A weight's gradient sums over rows, whose scales differ. So each row of operands takes on its row's two
scales, relative to the largest such product, which `finish` puts back.
"""

import triton
import triton.language as tl

from prescient_fast.kernels import ranges

ROWS, COLUMNS = tl.constexpr(32), tl.constexpr(128)
_CHUNK = tl.constexpr(1024)


@triton.jit
def _exponents(
    Scales: tl.tensor, Tops: tl.tensor, rows: tl.tensor, live: tl.tensor, C: tl.constexpr
) -> tl.tuple:
    """The sum of the gate gradients' exponent and that of x, of h and of the reverse h."""
    gates, sums = ranges.exponent_for(tl.load(ranges.tops_of(Tops, rows), live, 0)), ()
    for k in tl.static_range(3):
        scale = tl.load(ranges.scales_of(Scales, rows) + ranges.RAW + min(k, C.directions), live, 0.0)
        sums = sums + (gates + (ranges.bits(scale) >> 23),)
    return sums


@triton.jit
def _largest_exponents(Scales: tl.tensor, Tops: tl.tensor, count: tl.tensor, C: tl.constexpr) -> tl.tuple:
    """Of x and of h. Programs draw chunks of rows from a counter, so none waits for one not yet started."""
    chunks, chunk = tl.cdiv(count, _CHUNK), tl.atomic_add(Tops + 2, 1, sem="relaxed")
    while chunk < chunks:
        rows = chunk.to(tl.int64) * _CHUNK + tl.arange(0, _CHUNK)
        x, h, reverse_h = _exponents(Scales, Tops, rows, rows < count, C)
        tl.atomic_max(Tops, tl.max(x), sem="relaxed")
        tl.atomic_max(Tops + 1, tl.max(tl.maximum(h, reverse_h)), sem="relaxed")
        tl.debug_barrier()
        tl.atomic_add(Tops + 3, 1, sem="release")
        chunk = tl.atomic_add(Tops + 2, 1, sem="relaxed")
    while tl.atomic_add(Tops + 3, 0, sem="acquire") < chunks:
        pass
    return tl.load(Tops, cache_modifier=".cg"), tl.load(Tops + 1, cache_modifier=".cg")


@triton.jit
def _rescale(
    Operands: tl.tensor, Rescaled: tl.tensor, Scales: tl.tensor, Tops: tl.tensor, count: tl.tensor,
    block: tl.tensor, C: tl.constexpr,
) -> None:  # fmt: skip
    largest = _largest_exponents(Scales, Tops, count, C)
    columns = block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first = tl.program_id(1).to(tl.int64) * ROWS
    while first < count:
        rows = first + tl.arange(0, ROWS)[:, None]
        x, h, reverse_h = _exponents(Scales, Tops, rows, rows < count, C)
        below = tl.where(columns < C.width + C.between, x - largest[0], reverse_h - largest[1])
        below = tl.where(columns < C.width, h - largest[1], below)
        at, inside = rows * C.total + columns, (rows < count) & (columns < C.total)
        tl.store(
            Rescaled + at, tl.load(Operands + at, inside) * ranges.power(tl.maximum(below + 127, 0)), inside
        )
        first += tl.num_programs(1) * ROWS


@triton.jit(do_not_specialize=["count"])
def narrow(
    DGates: tl.tensor, Halves: tl.tensor,
    Sums: tl.tensor,  # (programs down, gates) fp32: each program's share of the bias's gradient
    Operands: tl.tensor, Rescaled: tl.tensor, Scales: tl.tensor, Tops: tl.tensor, count: tl.tensor,
    C: tl.constexpr,
) -> None:  # fmt: skip
    if Rescaled is not None:  # noqa: SIM102  (the outer test is made at compile time)
        if tl.program_id(0) >= C.gates // COLUMNS:
            _rescale(Operands, Rescaled, Scales, Tops, count, tl.program_id(0) - C.gates // COLUMNS, C)
            return
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    first = tl.program_id(1).to(tl.int64) * ROWS
    while first < count:
        rows = first + tl.arange(0, ROWS)[:, None]
        at = rows * C.gates + columns[None, :]
        d_gates = tl.load(DGates + at, rows < count, 0.0)
        total += d_gates
        if Tops is not None:
            inverse = ranges.scale_for(tl.load(ranges.tops_of(Tops, rows), rows < count, 0))[1]
            tl.store(Halves + at, d_gates * inverse, rows < count)
        first += tl.num_programs(1) * ROWS
    tl.store(Sums + tl.program_id(1) * C.gates + columns, tl.sum(total, 0))
