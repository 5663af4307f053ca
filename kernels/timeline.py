"""Where each step's rows lie, for dense and packed batches and for both directions.

Rows are in time order, the longest sequence first within a step, as in a `PackedSequence`. A packed batch has
a `Table` of each sequence's length, each step's first row and the number of rows; a dense one has None.

A recurrence's programs work in groups, each on some sequences in one direction. They pass around
`timeline = (Table, Resets, steps, batch, reverse)`, and count steps `n` in the order that they walk them.
"""

import triton
import triton.language as tl

from prescient_fast.kernels.tiles import FLAG_WORDS

# Polls of another program before a kernel traps. That is minutes, so only a real deadlock gets there.
PATIENCE = tl.constexpr(2**28)
FLAG_STRIDE = tl.constexpr(FLAG_WORDS)


@triton.jit
def place(
    Table: tl.tensor, steps: tl.tensor, group: tl.tensor, ROWS: tl.constexpr, DIRECTIONS: tl.constexpr
) -> tl.tuple:
    """A group's first sequence, its direction, and the steps of its longest sequence."""
    first = group // DIRECTIONS * ROWS
    return first, group % DIRECTIONS, steps if Table is None else tl.load(Table + first)


@triton.jit
def _start(Table: tl.tensor, batch: tl.tensor, t: tl.tensor) -> tl.tensor:
    return t * batch if Table is None else tl.load(Table + batch + t)


@triton.jit
def step_rows(timeline: tl.tuple, n: tl.tensor) -> tl.tuple:
    """Step n's first row, in 64 bits, and its number of sequences, which is 0 outside the timeline."""
    Table, _, steps, batch, reverse = timeline
    inside = tl.minimum(tl.maximum(n, 0), steps - 1)
    t = tl.where(reverse == 0, inside, steps - 1 - inside)
    first = _start(Table, batch, t)
    count = batch if Table is None else _start(Table, batch, t + 1) - first
    return first.to(tl.int64), tl.where(n == inside, count, 0)


@triton.jit
def end_rows(timeline: tl.tuple, sequences: tl.tensor, LAST: tl.constexpr) -> tl.tensor:
    """The row at which each sequence's walk begins, or ends."""
    Table, _, steps, batch, reverse = timeline
    lengths = steps if Table is None else tl.load(Table + sequences, sequences < batch, 1)
    return (_start(Table, batch, tl.where(reverse != LAST, lengths - 1, 0)) + sequences).to(tl.int64)


@triton.jit
def resets_before(timeline: tl.tuple, n: tl.tensor, sequences: tl.tensor) -> tl.tensor:
    """Where the state is reset before step n. Walking in reverse, the later step holds the mark."""
    if timeline[1] is None:
        marks = timeline[4] * 0
    else:
        row, count = step_rows(timeline, n - timeline[4])
        marks = tl.load(
            timeline[1] + row + sequences, sequences < tl.minimum(count, step_rows(timeline, n)[1]), 0
        )
    return marks


@triton.jit
def unless_reset(values: tl.tensor, marks: tl.tensor, timeline: tl.tuple) -> tl.tensor:
    return values if timeline[1] is None else tl.where(marks != 0, 0.0, values)


@triton.jit
def locate(Table: tl.tensor, steps: tl.tensor, batch: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """Each row's step and sequence, and whether that step is the sequence's first, and its last."""
    if Table is None:
        t, sequence, length = rows // batch, rows % batch, steps
    else:
        t, span = rows * 0, steps
        while span > 1:  # a binary search
            t = tl.where(_start(Table, batch, t + span // 2) <= rows, t + span // 2, t)
            span -= span // 2
        sequence = rows - _start(Table, batch, t)
        length = tl.load(Table + sequence)
    return t, sequence, t == 0, t == length - 1


@triton.jit
def unsorted(Order: tl.tensor, sequences: tl.tensor, batch: tl.tensor) -> tl.tensor:
    """The sequences' places in the user's batch, in 64 bits."""
    return (sequences if Order is None else tl.load(Order + sequences, sequences < batch, 0)).to(tl.int64)
