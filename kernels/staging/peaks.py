"""The largest of a layer's weights, for their scales: see `ranges`."""

import triton
import triton.language as tl

from prescient_fast.kernels import ranges
from prescient_fast.kernels.layer import MOST_PEAKS, Columns

_BLOCK = tl.constexpr(4096)


@triton.constexpr_function
def peak_programs(columns: Columns) -> int:
    blocks = -(-4 * columns.hidden * max(columns.inputs, columns.hidden) // _BLOCK.value)
    return min(MOST_PEAKS, 1 << (blocks - 1).bit_length())


@triton.jit
def _peak(Forward: tl.tensor, Reverse: tl.tensor, SIZE: tl.constexpr, PROGRAMS: tl.constexpr) -> tl.tensor:
    top = tl.zeros((_BLOCK,), tl.float32)
    for first in range(0, SIZE, PROGRAMS * _BLOCK):
        at = first + tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
        top = tl.maximum(top, ranges.magnitude(tl.load(Forward + at, at < SIZE, 0.0).to(tl.float32)))
        if Reverse is not None:
            top = tl.maximum(top, ranges.magnitude(tl.load(Reverse + at, at < SIZE, 0.0).to(tl.float32)))
    return tl.max(top)


@triton.jit
def weight_peaks(
    Peaks: tl.tensor,  # (2, programs) fp32: each program's, of the input and of the recurrent weights
    Input: tl.tensor, Recurrent: tl.tensor, ReverseInput: tl.tensor, ReverseRecurrent: tl.tensor,
    C: tl.constexpr,
) -> None:  # fmt: skip
    P: tl.constexpr = peak_programs(C)
    tl.store(Peaks + tl.program_id(0), _peak(Input, ReverseInput, 4 * C.hidden * C.inputs, P))
    tl.store(Peaks + P + tl.program_id(0), _peak(Recurrent, ReverseRecurrent, 4 * C.hidden * C.hidden, P))


@triton.jit
def weight_scales(Peaks: tl.tensor, recurrent_gain: tl.tensor, C: tl.constexpr) -> tl.tuple:
    """Each matrix's scale and its inverse."""
    at = tl.arange(0, peak_programs(C))
    recurrent = tl.max(tl.load(Peaks + peak_programs(C) + at)) * recurrent_gain
    return ranges.scale_for(ranges.bits(tl.max(tl.load(Peaks + at)))), ranges.scale_for(
        ranges.bits(recurrent)
    )
