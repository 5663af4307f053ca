"""Scoring on the head's kernels: one product, of which only statistics reach memory."""

import torch
from torch import Tensor

from prescient_fast.kernels.head.scores import score_rows_kernel, score_tiles_kernel
from prescient_fast.kernels.head.tile import BAND, SIDE
from prescient_fast.ops.head_operands import Operands
from prescient_fast.ops.head_pass import SMALLEST_CHUNK, rows_in_a_chunk
from prescient_fast.ops.head_reference import Targets
from prescient_fast.ops.small_kernels import launcher


def scores_by_kernels(
    x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor | None, choice: bool, entropy: bool,
    precision: str,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    """The fields of `Scores`, for (rows, width) input."""
    o = Operands(x, weight, bias, None if target is None else Targets(target), precision)
    tile = o.tile
    scores = (
        o.floats(o.size),
        None if target is None else o.floats(o.size),
        x.new_empty(o.size, dtype=torch.int64) if choice else None,
        o.floats(o.size) if entropy else None,
    )
    step = rows_in_a_chunk(o.rows, SMALLEST_CHUNK // (16 * o.tiles + 4 * o.depth), SIDE)
    for first in range(0, o.rows, step):
        chunk = o.chunk(first, step)
        statistics = o.floats(4, o.tiles, chunk.height)
        launcher(score_tiles_kernel, choice, entropy, tile, num_warps=tile.warps)(
            (chunk.height // SIDE, o.tiles), *o.logit_arguments(chunk), statistics, o.vocabulary, o.depth
        )
        launcher(score_rows_kernel, tile)(
            (chunk.height // BAND,), statistics, chunk.words, chunk.target_logits, *scores,
            first, o.size, o.vocabulary,
        )  # fmt: skip
    return scores
