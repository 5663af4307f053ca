"""Where each step's rows lie, for dense and packed batches alike.

Rows are in time order, the longest sequence first within a step, as in a `PackedSequence`.
A history of h or c has the batch's initial state in front of them.

Kernels pass around `timeline = (Starts, steps, batch)`. `Starts` holds each step's first row and then the
number of rows; it is None when every sequence has all the steps.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

# Polls of another program before a kernel traps. That is minutes, so only a real deadlock gets there.
PATIENCE = tl.constexpr(2**28)
FLAG_STRIDE = tl.constexpr(64)  # each flag that programs wait on has a cache line to itself


class Timeline(NamedTuple):
    starts: Tensor | None  # (steps + 1,) int32
    steps: int
    batch: int

    @staticmethod
    def of(starts: Tensor | None, rows: int, batch: int) -> "Timeline":
        return Timeline(starts, rows // batch if starts is None else len(starts) - 1, batch)


class Forward(NamedTuple):
    """The tensors of a forward pass, all contiguous, with H the padded width."""

    gates: Tensor  # (rows, 4H): the input's share of each gate; replaced by the gates if `cs` is given
    weights: Tensor  # (4H, H)
    bias: Tensor  # (4H,) fp32
    hs: Tensor  # (batch + rows, H)
    cs: Tensor | None  # (batch + rows, H) fp32; None saves nothing
    c: Tensor  # (batch, H) fp32: the first cell state, replaced by the last


class Backward(NamedTuple):
    """The tensors of a backward pass."""

    gates: Tensor
    weights: Tensor  # (H, 4H): transposed
    cs: Tensor
    dy: Tensor  # (rows, H)
    d_gates: Tensor  # (rows, 4H), written
    dh: Tensor  # (batch, H) fp32: the last state's gradient, replaced by the first's
    dc: Tensor  # likewise


@triton.jit
def _start(timeline: tl.tuple, t: tl.tensor) -> tl.tensor:
    t = tl.minimum(tl.maximum(t, 0), timeline[1])
    return t * timeline[2] if timeline[0] is None else tl.load(timeline[0] + t)


@triton.jit
def step_rows(timeline: tl.tuple, t: tl.tensor) -> tl.tuple:
    """Step t's first row, in 64 bits, and its number of sequences, which is 0 outside the timeline."""
    first = _start(timeline, t)
    return first.to(tl.int64), _start(timeline, t + 1) - first


@triton.jit
def row_before(timeline: tl.tuple, t: tl.tensor) -> tl.tensor:
    """The first row, in a history, of the state that step t starts from."""
    return (_start(timeline, t - 1) + tl.where(t > 0, timeline[2], 0)).to(tl.int64)
