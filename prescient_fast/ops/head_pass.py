"""Linear + cross-entropy as one operator: the losses and all gradients in three matrix products.

The softmax is stored unnormalised, and each row's factor goes into the small operands, so nothing but the
products reads the (rows, vocabulary) matrix.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.autograd import register
from prescient_fast.ops.head_chunks import Chunk, add_product, chunk_rows, chunks
from prescient_fast.ops.precision import aligned, at_least_fp32, fit, product
from prescient_fast.ops.reference import Targets
from prescient_fast.ops.softmax import FP16_HEADROOM, softmax_by_kernel, softmax_by_torch


class _Layer(NamedTuple):
    """The output layer, padded and in the dtype of the products."""

    weight: Tensor  # (words, columns)
    biases: Tensor  # (groups, words), at least fp32, -inf in the padding
    on_kernel: bool
    mean_row: Tensor | None = None  # the weights and biases averaged by `Targets.spread`
    mean_biases: Tensor | None = None


def _prepare(
    weight: Tensor, biases: Tensor, spread: Tensor | None, kernel_dtype: torch.dtype | None
) -> _Layer:
    (vocabulary, width), wide = weight.shape, at_least_fp32(weight.dtype)
    shape = (aligned(vocabulary, 128), aligned(width)) if kernel_dtype else (vocabulary, width)
    weight, biases = fit(weight, shape, kernel_dtype or wide), biases.to(wide)
    means = () if spread is None else (spread @ weight[:vocabulary].to(wide), biases @ spread)
    biases = F.pad(biases, (0, shape[0] - vocabulary), value=-torch.inf).contiguous()
    return _Layer(weight, biases, kernel_dtype is not None, *means)


def _score(
    rows: Tensor, chunk: Chunk, layer: _Layer, targets: Targets, stored: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows' losses and scales. `stored * scale` becomes the logits' gradient, but for the spread."""
    softmax_of, losses, scales = softmax_by_kernel if layer.on_kernel else softmax_by_torch, [], []
    for group, own in chunk.groups:
        bias, words = layer.biases[group], targets.words[chunk.span][own]
        loss, miss, scale = softmax_of(rows[own], layer.weight, bias, words, stored[own])
        if targets.smoothing is not None and layer.mean_row is not None and layer.mean_biases is not None:
            share, lead = targets.smoothing[chunk.span][own], layer.weight[words] - layer.mean_row
            loss += share * ((rows[own] * lead).sum(1) + bias[words] - layer.mean_biases[group])
            miss -= share
        if len(stored):
            stored[own].scatter_(1, words[:, None], (-miss / scale).to(stored.dtype)[:, None])
        losses.append(loss)
        scales.append(scale)
    return (losses[0], scales[0]) if len(losses) == 1 else (torch.cat(losses), torch.cat(scales))


def sum_columns(width: int, groups: int, wanted: list[bool]) -> tuple[int, int]:
    """The columns of `sums` that hold the weight's gradient, and the number after them for the biases'."""
    return aligned(width) if wanted[1] else 0, aligned(2 * groups) if wanted[2] else 0


def _operand(
    rows: Tensor, chunk: Chunk, factor: Tensor, columns: tuple[int, int], dtype: torch.dtype
) -> Tensor:
    """`factor * rows`, then for each group a pair of columns whose sum is `factor` on the group's rows.

    One column of half precision would round all of a mean's factors the same way.
    """
    operand = rows.new_zeros(len(rows), sum(columns), dtype=dtype)
    if columns[0]:
        torch.mul(rows, factor[:, None], out=operand[:, : rows.shape[1]])
    for group, own in chunk.groups if columns[1] else ():
        high, low = operand[own, columns[0] + 2 * group :][:, :2].unbind(1)
        torch.sub(factor[own], high.copy_(factor[own]), out=low)
    return operand


def _check_range(target: Tensor, vocabulary: int) -> None:
    outside = (target < 0) | (target >= vocabulary)
    if target.is_cuda:  # as torch does: an error from the device, without waiting for it
        torch._assert_async(~outside.any(), "a target is out of bounds")
    elif outside.any():
        raise IndexError(f"Target {target[outside][0]} is out of bounds.")


def _head(
    x: Tensor,  # (rows, width)
    weight: Tensor,  # (vocabulary, width)
    biases: Tensor,  # (groups, vocabulary)
    words: Tensor,  # this and the next three are a `Targets`
    group_sizes: list[int],
    smoothing: Tensor | None,
    spread: Tensor | None,
    kernel_dtype: torch.dtype | None,  # None runs on torch, in at least fp32
    row_weight: Tensor | None,  # (rows,): the gradients are those of `row_weight @ losses`
    wanted: list[bool],  # x, weight, biases
    dx_dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The losses, x's gradient, and `sums` and `unit`, whose product holds the other gradients."""
    (vocabulary, width), wide = weight.shape, at_least_fp32(x.dtype)
    _check_range(words, vocabulary)
    layer, targets = _prepare(weight, biases, spread, kernel_dtype), Targets(words, group_sizes, smoothing)
    (padded_words, padded_width), dtype = layer.weight.shape, layer.weight.dtype
    losses, dx = x.new_empty(len(x), dtype=wide), x.new_empty(x.shape if wanted[0] else 0, dtype=dx_dtype)
    sums, unit, columns = None, losses.new_ones(()), sum_columns(width, len(biases), wanted)
    if row_weight is not None:  # the row weights' own size must not use up half precision's range
        unit = row_weight.abs().amax().clamp(min=1e-30).log2().ceil().exp2()  # dividing by it is exact
        unit /= FP16_HEADROOM if dtype == torch.float16 else 1

    held = padded_words * sum(columns) * wide.itemsize
    held += (layer.weight is not weight) * layer.weight.nbytes + (dx_dtype != x.dtype) * dx.nbytes
    stores = row_weight is not None or not layer.on_kernel
    limit = chunk_rows(layer.weight, held, stores)
    buffer = layer.weight.new_empty(min(limit, len(x)) if stores else 0, padded_words)
    for chunk in chunks(group_sizes, limit):
        span = chunk.span
        rows, stored = (
            fit(x[span], (span.stop - span.start, padded_width), dtype),
            buffer[: span.stop - span.start],
        )
        losses[span], scale = _score(rows, chunk, layer, targets, stored)
        if row_weight is None:
            continue
        scale *= row_weight[span]
        spread_out = None if smoothing is None else smoothing[span] * row_weight[span]
        if wanted[0]:
            d_rows = product(stored, layer.weight, wide).mul_(scale[:, None])
            if spread_out is not None and layer.mean_row is not None:
                d_rows.addr_(spread_out, layer.mean_row, alpha=-1)
            dx[span] = d_rows[:, :width]
        if any(columns):
            sums = add_product(sums, stored.T, _operand(rows, chunk, scale / unit, columns, dtype))
            if spread_out is not None and spread is not None:
                sums[:vocabulary].addr_(
                    spread, _operand(rows, chunk, spread_out / unit, columns, wide).sum(0), alpha=-1
                )
    return losses, dx, losses.new_empty(vocabulary, 0) if sums is None else sums[:vocabulary], unit


def _shapes(x: Tensor, weight: Tensor, biases: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, wanted, dx_dtype = rest
    losses = x.new_empty(x.shape[0], dtype=at_least_fp32(x.dtype))
    sums = losses.new_empty(weight.shape[0], sum(sum_columns(x.shape[1], biases.shape[0], wanted)))
    return losses, x.new_empty(x.shape if wanted[0] else 0, dtype=dx_dtype), sums, losses.new_empty(())


head = register(_head, _shapes)
