"""Lays sequences that end or reset at different steps out as a few dense blocks.

Each segment (a sequence, or its part between two resets) gets a column of its own, the longest on the left,
so nothing passes between segments. That staircase is cut across time into rectangles. A column idles from its
segment's end to the end of the block:

    a a a a | a a a
    b b b b | b . .
    c c c . |
    d d . . |
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.stack import LayerWeights
from prescient_fast.ops.stock_dense import Pass, prepared, run_dense, summed_bias

_IDLE_SHARE = 1 / 128  # of all rows, that each block may waste: a dozen blocks or so, however long the input
_SATURATING = 2.0**14  # a gate's sum at which its sigmoid is exactly 1, and which fp16 holds


class Blocks(NamedTuple):
    """The layout for one direction. Its places run through the blocks in turn, a step at a time."""

    shapes: list[tuple[int, int]]  # each block's steps and columns
    places: Tensor  # (rows,): where each row of the input goes
    opening: Tensor  # (columns,): whose initial state a column takes; `batch` stands for a state of zeros
    closing: Tensor  # (batch,): the column in which each sequence ends
    last: Tensor  # (batch,): the row at which it ends


def lay_out(
    batch_sizes: Tensor,  # (steps,), on the CPU
    resets: Tensor | None,  # (rows,) bool, in the order of a PackedSequence
    directions: int,
    weights: LayerWeights,
) -> list[Blocks]:
    resets = None if resets is None else resets.cpu()
    step = torch.repeat_interleave(batch_sizes)
    rows, step_starts = torch.arange(len(step), device="cpu"), _starts(batch_sizes)
    sequence = rows - step_starts[step]
    lengths = sequence.bincount()
    sequences, sequence_starts = rows[: len(lengths)], _starts(lengths)
    last_rows = step_starts[lengths - 1] + sequences

    position = sequence_starts[sequence] + step  # with the sequences end to end
    begins = step == 0 if resets is None else resets | (step == 0)
    segment_starts = position[begins].sort().values
    segment = torch.empty_like(rows).index_put((position,), begins.long()).cumsum(0)[position] - 1
    segment_lengths = segment.bincount()
    column = segment_lengths.argsort(descending=True, stable=True).argsort()[segment]
    age = position - segment_starts[segment]

    shapes = _cut(age.bincount(), max(_rows_per_call(weights), int(len(rows) * _IDLE_SHARE)))
    steps, columns = rows.new_tensor(shapes).unbind(1)
    age_starts = _starts(columns.repeat_interleave(steps))

    def direction(age: Tensor, first: Tensor, owner: Tensor, last: Tensor) -> Blocks:
        opening = torch.full_like(segment_starts, len(lengths)).index_put((column[first],), owner)
        indices = (age_starts[age] + column, opening, column[last], last)
        return Blocks(shapes, *(index.to(weights.input.device) for index in indices))

    owner = sequences if resets is None else sequences.masked_fill(resets[: len(lengths)], len(lengths))
    layouts = [direction(age, sequences, owner, last_rows)]
    if directions == 2:
        layouts.append(direction(segment_lengths[segment] - 1 - age, last_rows, sequences, sequences))
    return layouts


def run_blocks(
    layouts: list[Blocks],
    x: Tensor,  # (rows, input), in the order of a PackedSequence
    h: Tensor,
    c: Tensor,
    weights: LayerWeights,
    reverse: bool,
    keep_cells: bool,
) -> Pass:
    blocks = layouts[reverse]
    weights = prepared(_with_more_inputs(weights), x)
    sizes, extra = [steps * columns for steps, columns in blocks.shapes], weights.input.shape[1] - x.shape[1]
    laid_out = x.new_zeros(sum(sizes), x.shape[1] + extra)
    laid_out[:, -1] = _SATURATING
    constants = torch.eye(1, extra, dtype=x.dtype, device=x.device).expand(len(x), -1)
    laid_out.index_copy_(0, blocks.places, torch.cat([x, constants], 1))
    h, c = (F.pad(part, (0, 0, 0, 1)).index_select(0, blocks.opening) for part in (h, c))

    outputs, cells, ended = [], [], []
    for rows, (steps, columns) in zip(laid_out.split(sizes), blocks.shapes, strict=True):
        ended.append(c[columns:])
        block = rows.view(steps, columns, -1)
        output, block_cells, h, c = run_dense(block, h[:columns], c[:columns], weights, keep_cells)
        outputs.append(output)
        cells.append(block_cells)

    def gathered(parts: list[Any]) -> Tensor:
        return torch.cat([part.flatten(0, 1) for part in parts]).index_select(0, blocks.places)

    output, c = gathered(outputs), torch.cat([c, *ended[:0:-1]]).index_select(0, blocks.closing)
    return Pass(output, gathered(cells) if keep_cells else None, output.index_select(0, blocks.last), c)


def _with_more_inputs(weights: LayerWeights) -> LayerWeights:
    """The first new input is 1 and carries the bias, whose gradient oneDNN would add up in one long sum.

    The last is set where a column idles. It shuts the input gate and opens the forget gate, so that c stays.
    """
    gates, inputs = weights.input.shape
    zeros = -(inputs + 2) % 8 if weights.input.is_cuda else 0  # the tensor cores read rows of 8
    idling = weights.input.new_zeros(4, gates // 4, zeros + 1)
    idling[0, :, -1], idling[1, :, -1] = -1, 1
    bias = summed_bias(weights, weights.input.dtype)
    bias = weights.input.new_zeros(gates) if bias is None else bias
    matrix = torch.cat([weights.input, bias[:, None], idling.flatten(0, 1)], 1)
    return LayerWeights(matrix, weights.recurrent, projection=weights.projection)


def _rows_per_call(weights: LayerWeights) -> int:
    """How many idle rows cost as much as one more call, which repacks the weights and has a fixed cost."""
    size = weights.input.numel() + weights.recurrent.numel()
    return 50 + 3_000_000 // size if weights.input.is_cpu else 1000 + 1_000_000_000 // size


def _starts(sizes: Tensor) -> Tensor:
    return sizes.cumsum(0) - sizes


def _cut(widths: Tensor, most_idle: int) -> list[tuple[int, int]]:
    """Rectangles that cover a falling staircase, each with at most `most_idle` places to spare."""
    shapes: list[tuple[int, int]] = []
    idle = 0
    for width, steps in zip(
        *(t.tolist() for t in widths.unique_consecutive(return_counts=True)), strict=True
    ):
        if shapes and (idle := idle + steps * (shapes[-1][1] - width)) <= most_idle:
            shapes[-1] = (shapes[-1][0] + steps, shapes[-1][1])
        else:
            shapes.append((steps, width))
            idle = 0
    return shapes
