"""How the staging kernels cut up weights and rows. `C` is the layer's `Columns`."""

import triton
import triton.language as tl

from prescient_fast.kernels.layer import Columns

UNITS = tl.constexpr(16)  # a block of weights has this many rows, of one gate ...
TERMS = tl.constexpr(128)  # ... and this many columns


@triton.constexpr_function
def input_blocks(columns: Columns) -> int:
    return -(-columns.terms // TERMS.value)


@triton.constexpr_function
def blocks_across(columns: Columns) -> int:
    """Of the input weights and then the recurrent ones."""
    return input_blocks(columns) + -(-columns.width // TERMS.value)


@triton.constexpr_function
def weight_blocks(columns: Columns) -> int:
    return columns.gates // UNITS.value * blocks_across(columns)


@triton.jit
def weight_block(block: tl.tensor, C: tl.constexpr) -> tl.tuple:
    """Its direction, its padded rows, those rows in the parameters, which exist, and its place across."""
    top = block // blocks_across(C) * UNITS
    units = top % C.width + tl.arange(0, UNITS)
    own = top // C.width % 4 * C.hidden + units
    return top // (4 * C.width), top + tl.arange(0, UNITS), own, units < C.hidden, block % blocks_across(C)


@triton.jit
def either(Forward: tl.tensor, Reverse: tl.tensor, reverse: tl.tensor) -> tl.tensor:
    return Forward if Reverse is None else tl.where(reverse == 0, Forward, Reverse)


@triton.jit
def dropped(values: tl.tensor, Kept: tl.tensor, at: tl.tensor, real: tl.tensor, gain: tl.tensor) -> tl.tensor:
    return values if Kept is None else values * tl.where(tl.load(Kept + at, real, 0) != 0, gain, 0.0)


@triton.jit
def load_rows(source: tl.tuple, columns: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Some of the COUNT columns of some rows, after dropout, in fp32."""
    starts, stride, live, Kept, rows, gain = source
    real = live & (columns < COUNT)
    values = tl.load(starts + columns.to(tl.int64) * stride, real, 0.0).to(tl.float32)
    return dropped(values, Kept, rows * COUNT + columns, real, gain)


@triton.jit
def row_block(block: tl.tensor, count: tl.tensor, C: tl.constexpr) -> tl.tuple:
    """Its rows, of which those past the end repeat the last, and which of them exist."""
    rows = block * C.block_rows + tl.arange(0, C.block_rows)
    return tl.minimum(rows, count - 1)[:, None], (rows < count)[:, None]


@triton.jit
def zeros(C: tl.constexpr) -> tl.tensor:
    return tl.zeros((tl.constexpr(C.block_rows), tl.constexpr(C.block_columns)), tl.float32)


@triton.jit
def strided_rows(
    Rows: tl.tensor, Table: tl.tensor, rows: tl.tensor, t: tl.tensor, sequence: tl.tensor,
    step_stride: tl.tensor, row_stride: tl.tensor, RUN: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Pointers to a user's rows. Strides are in runs, which tells the compiler their alignment."""
    if Table is None:
        runs = t.to(tl.int64) * step_stride + sequence.to(tl.int64) * row_stride
    else:
        runs = rows.to(tl.int64) * row_stride
    return Rows + runs * RUN


@triton.jit
def clear(Scratch: tl.tensor, words: tl.tensor) -> None:
    """Every program zeroes its share."""
    if Scratch is not None:
        first = tl.program_id(0).to(tl.int64) * 1024
        while first < words:
            at = first + tl.arange(0, 1024)
            tl.store(Scratch + at, 0, at < words)
            first += tl.num_programs(0) * 1024
