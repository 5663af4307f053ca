"""A layer as the kernels see it: its sizes, and the tensors of its two passes.

All are contiguous. W is the padded width, whose added units have zero weights and stay at zero. D is the
number of directions, which lie side by side. "Half" is the dtype of the products: fp16 for fp32 that is
scaled (see `ranges`), and fp32 where TF32 is forbidden.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import aligned, on_gpu


def padded_width(hidden: int) -> int:
    return 32 if hidden <= 32 else 64 if hidden <= 64 else aligned(hidden, 128)


@dataclass(frozen=True)
class Layer:
    """What a recurrence is compiled for."""

    hidden: int
    directions: int
    saves: bool  # the gates and cell states, for a backward pass
    halves: int = 1  # see `Columns`

    @cached_property
    def width(self) -> int:
        return padded_width(self.hidden)


@dataclass(frozen=True)
class Columns:
    """A row of operands: the h that its step starts from, its input, a 1, and the reverse direction's h.

    Each direction's columns are thus consecutive, and one product gives all its weights' gradients.
    With two `halves`, each row and each weight matrix is followed by what rounding took from it.
    """

    inputs: int
    hidden: int
    directions: int
    halves: int = 1

    @cached_property
    def width(self) -> int:
        return padded_width(self.hidden)

    @cached_property
    def terms(self) -> int:
        """Of the input product. The 1 follows them."""
        return aligned(self.inputs, 8 if self.halves == 1 else 64)

    @cached_property
    def between(self) -> int:
        return aligned(self.terms + 1, 64 if self.width > 128 else 16)

    @cached_property
    def total(self) -> int:
        return self.between + self.directions * self.width

    @cached_property
    def pitch(self) -> int:
        return self.halves * self.total

    @cached_property
    def gates(self) -> int:
        return self.directions * 4 * self.width

    @cached_property
    def weights(self) -> int:
        """Of the layer, as padded."""
        return self.gates * (self.width + self.between)

    @cached_property
    def block_columns(self) -> int:
        """Of the blocks in which rows are copied."""
        return min(256, 1 << (max(self.inputs, self.width) - 1).bit_length())

    @cached_property
    def block_rows(self) -> int:
        return 2048 // self.block_columns


class Timeline(NamedTuple):
    table: Tensor | None  # see `timeline`
    order: Tensor | None  # each sequence's place in the user's batch
    steps: int
    batch: int


class Forward(NamedTuple):
    gates: Tensor  # (rows, 4DW): the input's share of each gate; replaced by the gates if the layer saves
    weights: Tensor  # (4DW, W) half
    bias: Tensor  # (4DW,) fp32
    operands: Tensor  # (rows, `Columns.pitch`) half: comes with the initial h, and receives the others
    scales: Tensor | None  # see `ranges`
    cs: Tensor  # (2 * batch + rows, DW) fp32: the initial c, c between launches, each row's if saved
    y: Tensor  # (rows, D * hidden), written
    cells: Tensor | None  # likewise
    last_h: Tensor  # (layers * D, batch, hidden), written
    last_c: Tensor


class Backward(NamedTuple):
    gates: Tensor
    weights: Tensor  # (DW, 4W) half: each direction's transposed
    cs: Tensor
    scales: Tensor | None
    dy: Tensor  # (rows, DW), the last h's gradient included
    d_cells: Tensor | None  # (rows, DW) fp32
    d_gates: Any  # (rows, 4DW), written
    halves: Any  # the same in half, which may be the same tensor; only Hopper and Portable need it
    tops: Tensor | None  # see `ranges`
    d_state: (
        Tensor  # (2 * batch, DW) fp32: receives the initial h's gradient; the last c's becomes the first's
    )


class Staged(NamedTuple):
    """A layer that is ready to walk, in either pass."""

    tensors: Any  # a `Forward` or a `Backward`
    scratch: Tensor | None  # the recurrence's, all zero
    resets: Tensor | None  # (rows,) int8
    input_weights: Tensor
    arena: Tensor  # which some of the others lie in

    @property
    def saved(self) -> "Saved":
        return Saved(self.tensors.gates, self.input_weights, self.tensors.operands, self.arena)


class Saved(NamedTuple):
    """What a forward pass leaves for its backward pass."""

    gates: Tensor
    input_weights: Tensor  # (4DW, `Columns.terms`) half
    operands: Tensor
    arena: Tensor  # see `saved_regions`


Region = tuple[int, int, torch.dtype]  # of an arena: its first word of 4 bytes, its end, and what it holds
MOST_PEAKS = 512


def regions(*parts: tuple[int, torch.dtype]) -> list[Region]:
    """End to end, each on a cache line of its own, from their numbers of elements."""
    found, first = [], 0
    for count, dtype in parts:
        end = first + (count * dtype.itemsize + 127) // 128 * 32
        found.append((first, end, dtype))
        first = end
    return found


def saved_regions(
    c: Columns, half: torch.dtype, scaled: int, saves: int, rows: int, batch: int, resets: int
) -> list[Region]:
    """`Forward`'s weights, bias, scales and cs, each row's reset, and the weights' peaks."""
    return regions(
        (c.halves * c.gates * c.width, half),
        (c.gates, torch.float32),
        (scaled * (1 + rows) * 8, torch.float32),
        ((2 * batch + saves * rows) * c.directions * c.width, torch.float32),
        (resets * rows, torch.int8),
        (scaled * 2 * MOST_PEAKS, torch.float32),
    )


class Masks(NamedTuple):
    """What dropout keeps, and by how much it multiplies that."""

    inputs: Tensor | None  # (rows, inputs) bool
    input_gain: float
    weights: Tensor | None  # (D, 4 * hidden, hidden) bool
    weight_gain: float


def strides_of(rows: Tensor, width: int) -> tuple[int, int, int, int]:
    """A run of columns that all rows are aligned to, a step's and a row's stride in runs, and a column's."""
    *_, step, row, column = 0, *rows.stride()
    run = math.gcd(width, 8)
    return (1, step, row, column) if step % run or row % run else (run, step // run, row // run, column)


def product(a: Tensor, b: Tensor, dtype: torch.dtype, out: Tensor | None = None) -> Tensor:
    """`a @ b`, batched or not, rounded once, to `dtype`."""
    multiply = torch.mm if a.dim() == 2 else torch.bmm
    if a.dtype != dtype:
        return (
            multiply(a, b, out_dtype=dtype, out=out)
            if on_gpu(a)
            else multiply(a.to(dtype), b.to(dtype), out=out)
        )
    if dtype == torch.float32 and on_gpu(a) and torch.backends.cuda.matmul.fp32_precision == "tf32":
        exact = multiply(a.double(), b.double())  # LSTMs have a setting of their own, which forbids TF32
        return exact.float() if out is None else out.copy_(exact)
    return multiply(a, b, out=out)
