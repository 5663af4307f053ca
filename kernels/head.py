"""The output layer's product, fused with the exponential: the logits never reach memory."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from prescient_fast.kernels.dot import dot, operand
from prescient_fast.kernels.tiles import HeadTile

_LOWEST = tl.constexpr(-3.0e38)  # a finite maximum for a tile of -inf, which keeps NaN out


@triton.jit
def _load_block(
    Matrix: tl.tensor, first: tl.tensor, count: tl.tensor, column: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if TILE.descriptors:
        block = Matrix.load([first, column])
    else:
        rows, columns = first + tl.arange(0, ROWS)[:, None], column + tl.arange(0, TILE.depth)[None, :]
        block = tl.load(Matrix + rows.to(tl.int64) * WIDTH + columns, (rows < count) & (columns < WIDTH), 0.0)
    return operand(block, TILE.tf32)


@triton.jit(do_not_specialize=["count"])
def exp_logits_kernel(
    X: tl.tensor, Weights: tl.tensor, Bias: tl.tensor, Target: tl.tensor,  # see `Logits`
    Exps: tl.tensor, Shift: tl.tensor, Gain: tl.tensor, Wanted: tl.tensor,  # see `Output`
    Statistics: tl.tensor,
    count: tl.tensor, WIDTH: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """X, Weights and Exps are descriptors for the copy engine where the GPU has one, and else pointers."""
    vocabulary = tl.num_programs(1) * TILE.words
    top, left = tl.program_id(0) * TILE.rows, tl.program_id(1) * TILE.words
    rows, words = top + tl.arange(0, TILE.rows), left + tl.arange(0, TILE.words)
    live = rows < count
    if Wanted is not None:  # noqa: SIM102  (the outer test is made at compile time)
        if tl.max(tl.load(Wanted + rows, live, 0).to(tl.int32)) == 0:
            return
    bias = tl.load(Bias + words)
    target = tl.load(Target + rows, live, 0).to(tl.int32)
    logits = tl.zeros((rows.shape[0], words.shape[0]), tl.float32)
    for k in range((WIDTH + TILE.depth - 1) // TILE.depth):
        x = _load_block(X, top, count, k * TILE.depth, TILE.rows, WIDTH, TILE)
        weights = _load_block(Weights, left, vocabulary, k * TILE.depth, TILE.words, WIDTH, TILE)
        logits = dot(x, weights, logits, TILE.tf32)
    logits = tl.where(words[None, :] == target[:, None], -float("inf"), logits + bias[None, :])
    peak = tl.maximum(tl.max(logits, 1), _LOWEST)
    exps = tl.exp(logits - peak[:, None])
    if Statistics is not None:
        tl.store(Statistics + tl.program_id(1) * count + rows, peak, live)
        tl.store(Statistics + (tl.num_programs(1) + tl.program_id(1)) * count + rows, tl.sum(exps, 1), live)
    if Exps is not None:
        factor = tl.exp(peak - tl.load(Shift + rows, live, 0.0))
        if Gain is not None:
            factor *= tl.load(Gain + rows, live, 0.0)
        exps *= factor[:, None]
        if TILE.descriptors:
            Exps.store([top, left], exps.to(Exps.dtype))
        else:
            tl.store(Exps + rows[:, None] * vocabulary + words[None, :], exps, live[:, None])


class Logits(NamedTuple):
    """`x @ weights.T + bias`, less each row's target. The vocabulary is padded to whole tiles."""

    x: Tensor  # (rows, width), the width a multiple of 8
    weights: Tensor  # (words, width)
    bias: Tensor  # (words,) fp32, -inf in the padding
    target: Tensor  # (rows,)


class Output(NamedTuple):
    """Where to store `gain * exp(logit - shift)`, or 0 for the target. All but `exps` are (rows,)."""

    exps: Tensor  # (rows, words)
    shift: Tensor
    gain: Tensor | None = None
    wanted: Tensor | None = None  # tiles with none of these rows are skipped


def exp_logits(
    logits: Logits,
    tile: HeadTile,
    output: Output | None,
    statistics: Tensor | None = None,  # (2, tiles, rows) fp32: receives peak, sum(exp(logit - peak))
) -> None:
    def blocks(matrix: Tensor, shape: list[int]) -> Tensor | TensorDescriptor:
        return TensorDescriptor.from_tensor(matrix, shape) if tile.descriptors else matrix

    count, width = logits.x.shape
    grid = (triton.cdiv(count, tile.rows), len(logits.weights) // tile.words)
    stored = [None] * 4 if output is None else [blocks(output.exps, [tile.rows, tile.words]), *output[1:]]
    with torch.cuda.device_of(logits.x):
        exp_logits_kernel[grid](
            blocks(logits.x, [tile.rows, tile.depth]), blocks(logits.weights, [tile.words, tile.depth]),
            logits.bias, logits.target, *stored, statistics,
            count, width, tile, num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip
