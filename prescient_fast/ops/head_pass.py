"""Linear + cross-entropy as one operator: the losses and all gradients in three matrix products.

The softmax is stored unnormalised, and each row's factor goes into the small operands, so no pass reads
the (rows, vocabulary) matrix but the products. Rows are taken in chunks of bounded memory.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops.autograd import register
from prescient_fast.ops.precision import aligned, at_least_fp32, fit, product
from prescient_fast.ops.softmax import FP16_HEADROOM, softmax_by_kernel, softmax_by_torch

_MB = 2**20
WORKSPACE = 480 * _MB  # for everything but the gradients themselves
_SMALLEST_CHUNK = 96 * _MB  # whatever a huge output matrix leaves of the workspace
_CPU_CHUNK = 8 * _MB  # stays in cache
_SLAB = 32 * _MB  # of a product that is added to the weight's gradient


def _chunks(group_sizes: list[int], limit: int) -> Iterator[list[tuple[int, slice]]]:
    """Runs of at most `limit` rows, as the (group, rows) that make them up."""
    chunk: list[tuple[int, slice]] = []
    start = 0
    for group, size in enumerate(group_sizes):
        pieces = -(-size // limit)
        for piece in range(pieces):
            rows = slice(start + size * piece // pieces, start + size * (piece + 1) // pieces)
            if chunk and rows.stop - chunk[0][1].start > limit:
                yield chunk
                chunk = []
            chunk.append((group, rows))
        start += size
    yield chunk


def _chunk_rows(weight: Tensor, held: int, stores: bool) -> int:
    words, width = weight.shape
    per_row = (words * weight.itemsize if stores else 0) + words // 8 + 24 * width
    rows = max(WORKSPACE - held, _SMALLEST_CHUNK) // per_row
    return max(1, rows if weight.is_cuda else min(rows, max(256, _CPU_CHUNK // per_row)))


def _add_product(total: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    if total is None:
        return product(a, b, at_least_fp32(a.dtype))
    if total.dtype == a.dtype:
        return total.addmm_(a, b)
    slab = aligned(_SLAB // total[0].nbytes + 1, 128)  # `addmm` cannot add half products to fp32
    for total_slab, a_slab in zip(total.split(slab), a.split(slab), strict=True):
        total_slab += product(a_slab, b, total.dtype)
    return total


def _check_range(target: Tensor, vocabulary: int) -> None:
    outside = (target < 0) | (target >= vocabulary)
    if target.is_cuda:  # as torch does: an error from the device, without waiting for it
        torch._assert_async(~outside.any(), "a target is out of bounds")
    elif outside.any():
        raise IndexError(f"Target {target[outside][0]} is out of bounds.")


def sum_columns(width: int, groups: int, wanted: list[bool]) -> tuple[int, int]:
    """The columns of `sums` that hold the weight's gradient, and the number after them for the biases'."""
    return aligned(width) if wanted[1] else 0, aligned(groups) if wanted[2] else 0


def _head(
    x: Tensor,  # (rows, width)
    weight: Tensor,  # (vocabulary, width)
    biases: Tensor,  # (groups, vocabulary)
    target: Tensor,  # this and the next three are a `Targets`
    group_sizes: list[int],
    smoothing: Tensor | None,
    spread: Tensor | None,
    kernel_dtype: torch.dtype | None,  # None runs on torch, in at least fp32
    row_weight: Tensor | None,  # (rows,): the gradients are those of `row_weight @ losses`
    wanted: list[bool],  # x, weight, biases
    dx_dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The losses, x's gradient, and `sums` and `unit`, whose product holds the other gradients."""
    (vocabulary, width), groups = weight.shape, len(biases)
    _check_range(target, vocabulary)
    dtype, wide = kernel_dtype or at_least_fp32(x.dtype), at_least_fp32(x.dtype)
    words, columns = (aligned(vocabulary, 128), aligned(width)) if kernel_dtype else (vocabulary, width)
    original, weight = weight, fit(weight, (words, columns), dtype)
    biases = torch.nn.functional.pad(biases.to(wide), (0, words - vocabulary), value=-torch.inf).contiguous()
    for_weight, for_biases = sum_columns(width, groups, wanted)
    held = (
        (weight is not original) * weight.nbytes + words * (for_weight + for_biases) * wide.itemsize + _SLAB
    )
    held += wanted[0] * x.numel() * (dx_dtype.itemsize if dx_dtype != x.dtype else 0)
    stores = row_weight is not None or kernel_dtype is None
    limit = _chunk_rows(weight, held, stores)
    chunks = list(_chunks(group_sizes, limit))
    buffer = weight.new_empty(min(limit, len(x)) if stores else 0, words)

    losses, dx = x.new_empty(len(x), dtype=wide), x.new_empty(x.shape if wanted[0] else 0, dtype=dx_dtype)
    sums, unit = None, losses.new_ones(())
    if row_weight is not None:  # the weights' own size must not use up half precision's range
        unit = row_weight.abs().amax().clamp(min=1e-30) / (FP16_HEADROOM if dtype == torch.float16 else 1)
    if spread is not None:
        mean_row, mean_biases = spread @ weight[:vocabulary].to(wide), biases[:, :vocabulary] @ spread
        spread = fit(spread, (words,), wide)

    for chunk in chunks:
        span = slice(chunk[0][1].start, chunk[-1][1].stop)
        rows = fit(x[span], (span.stop - span.start, columns), dtype)
        stored, scale = buffer[: len(rows)], losses.new_empty(len(rows), 1)
        operand = losses.new_zeros(len(rows), for_weight + for_biases)  # x, then a 1 for the row's group
        for group, part in chunk:
            own, bias, word = (
                slice(part.start - span.start, part.stop - span.start),
                biases[group],
                target[part],
            )
            if kernel_dtype:
                softmax = softmax_by_kernel(rows[own], weight, bias, word, stored[own] if stores else None)
            else:
                softmax = softmax_by_torch(rows[own], weight, bias, word, stored[own])
            losses[part], at_target = softmax.loss, -softmax.miss
            if smoothing is not None:
                above_mean = (rows[own] * (weight[word] - mean_row)).sum(1) + bias[word] - mean_biases[group]
                losses[part] += smoothing[part] * above_mean
                at_target += smoothing[part]
            if row_weight is not None:
                stored[own].scatter_(1, word[:, None], (at_target / softmax.scale).to(dtype)[:, None])
                scale[own, 0] = softmax.scale * row_weight[part]
            if for_biases:
                operand[own, for_weight + group] = 1
        if row_weight is None:
            continue
        smoothed = None if smoothing is None else smoothing[span] * row_weight[span]
        if wanted[0]:
            d_rows = product(stored, weight, wide).mul_(scale)
            dx[span] = (d_rows if smoothed is None else d_rows.addr_(smoothed, mean_row, alpha=-1))[:, :width]
        if for_weight:
            operand[:, :columns] = rows
        if for_weight or for_biases:
            sums = _add_product(sums, stored.T, (operand * (scale / unit)).to(dtype))
            if smoothed is not None and spread is not None:
                sums.addr_(spread, (smoothed / unit) @ operand, alpha=-1)
    return losses, dx, losses.new_empty(vocabulary, 0) if sums is None else sums[:vocabulary], unit


def _shapes(x: Tensor, weight: Tensor, biases: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, wanted, dx_dtype = rest
    losses = x.new_empty(x.shape[0], dtype=at_least_fp32(x.dtype))
    sums = losses.new_empty(weight.shape[0], sum(sum_columns(x.shape[1], biases.shape[0], wanted)))
    return losses, x.new_empty(x.shape if wanted[0] else 0, dtype=dx_dtype), sums, losses.new_empty(())


head = register(_head, _shapes)
