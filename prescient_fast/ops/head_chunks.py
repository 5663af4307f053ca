"""The head by torch's own operations, a chunk of rows at a time and in at least fp32."""

import torch
from torch import Tensor

from prescient_fast.gpu import on_gpu
from prescient_fast.ops.head_pass import MB, SMALLEST_CHUNK, WORKSPACE, Gradients, Wanted, rows_in_a_chunk
from prescient_fast.ops.head_reference import Losses, Targets, check_range, reduce, shares_of_total
from prescient_fast.ops.precision import at_least_fp32

_CPU_CHUNK = 8 * MB  # stays in cache


def run_in_chunks(
    x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets, wanted: Wanted
) -> tuple[Losses, Gradients]:
    """The gradients are the total's. The input's is in its wanted dtype, the others in at least fp32."""
    (vocabulary, width), dtype = weight.shape, at_least_fp32(x.dtype)
    check_range(targets, vocabulary)
    groups, kept = len(targets.group_weights), targets.words != targets.ignore_index
    words, wide, size = targets.words.where(kept, 0), weight.to(dtype), len(x) // groups
    shares = shares_of_total(targets, dtype) if any(wanted) else None
    losses, dx = wide.new_empty(len(x)), None if wanted.x is None else x.new_empty(x.shape, dtype=wanted.x)
    d_weight = None if wanted.weight is None else wide.new_zeros(vocabulary, width)
    d_biases = None if wanted.biases is None else wide.new_zeros(groups, vocabulary, dtype=torch.float64)

    held = sum(t.nbytes for t in (wide, dx, d_weight) if t is not None and t is not weight)
    step = rows_in_a_chunk(size, _most_rows(wide, held))
    spread = None if targets.spread is None else targets.spread.to(dtype)
    buffer = wide.new_empty(step, vocabulary)
    for group in range(groups):
        bias = None if biases is None else biases[group].to(dtype)
        for first in range(group * size, (group + 1) * size, step):
            span = slice(first, min(first + step, (group + 1) * size))
            rows, stored = x[span].to(dtype), buffer[: span.stop - first]
            if bias is None:
                torch.mm(rows, wide.T, out=stored)
            else:
                torch.addmm(bias, rows, wide.T, out=stored)
            smoothing = None if targets.smoothing is None else targets.smoothing[span].to(dtype)
            losses[span], total = _softmax(stored, words[span, None], smoothing, spread)
            if shares is None:
                continue
            stored *= (shares[span] / total)[:, None]
            if dx is not None:
                dx[span] = stored @ wide
            if d_weight is not None:
                d_weight.addmm_(stored.T, rows)
            if d_biases is not None:
                d_biases[group] += stored.sum(0)  # a product would add its terms, and their errors, in turn
    return reduce(losses.where(kept, 0), targets), (
        dx,
        d_weight,
        None if d_biases is None else d_biases.to(dtype),
    )


def _most_rows(weight: Tensor, held: int) -> int:
    vocabulary, width = weight.shape
    per_row = (vocabulary + 3 * width) * weight.itemsize
    rows = max(WORKSPACE - held, SMALLEST_CHUNK) // per_row
    return rows if on_gpu(weight) else min(rows, max(256, _CPU_CHUNK // per_row))


def _softmax(
    logits: Tensor, words: Tensor, smoothing: Tensor | None, spread: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each row's loss and normaliser. `logits` become their own gradient times that normaliser."""
    gap = logits.sub_(logits.amax(1, keepdim=True)).gather(1, words)[:, 0]
    smoothed = 0 if smoothing is None or spread is None else smoothing * (gap - logits @ spread)
    # The target's term stays apart from the others, so that a small loss is not lost in a difference.
    others = logits.exp_().scatter_(1, words, 0).sum(1)
    excess = others + gap.expm1()
    total = 1 + excess
    if smoothing is None or spread is None:
        logits.scatter_(1, words, -others[:, None])
    else:
        logits.scatter_(1, words, (smoothing * total - others)[:, None]).addr_(
            smoothing * total, spread, alpha=-1
        )
    return excess.log1p() - gap + smoothed, total
