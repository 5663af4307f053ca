"""What the head is asked to compute, and the same in naive PyTorch: its path for second derivatives."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.precision import at_least_fp32

IGNORE = -100  # torch's default `ignore_index`


class Targets(NamedTuple):
    """The rows come in consecutive groups of one size. Each group has its own bias, and its own loss."""

    words: Tensor  # (rows,) int64
    group_weights: Sequence[float] = (1.0,)  # of each group's loss in the total
    reduction: str = "sum"  # of a group's rows: "sum", "mean", or "mean or 0" for a group that may be empty
    ignore_index: int = IGNORE
    row_weights: Tensor | None = None  # (rows,), finite and in at least fp32, like the next two
    smoothing: Tensor | None = None  # (rows,): this share of a row's target is spread over the vocabulary
    spread: Tensor | None = None  # (vocabulary,), summing to 1


class Losses(NamedTuple):
    total: Tensor  # ()
    groups: Tensor  # (groups,), before the groups' weights
    rows: Tensor  # (rows,), before any weights; 0 where a row is ignored


def row_losses(
    x: Tensor,  # (rows, width)
    weight: Tensor,  # (vocabulary, width)
    biases: Tensor | None,  # (groups, vocabulary)
    targets: Targets,
) -> Tensor:
    dtype, kept = at_least_fp32(x.dtype), targets.words != targets.ignore_index
    logits = x.to(dtype) @ weight.to(dtype).T
    if biases is not None:
        logits = (logits.unflatten(0, (len(biases), -1)) + biases[:, None]).flatten(0, 1)
    surprisals = -logits.log_softmax(1)
    losses = surprisals.gather(1, targets.words.where(kept, 0)[:, None])[:, 0]
    if targets.smoothing is not None and targets.spread is not None:
        losses = losses + targets.smoothing * (surprisals @ targets.spread.to(dtype) - losses)
    return losses.where(kept, 0)


def reduce(losses: Tensor, targets: Targets) -> Losses:
    weighted = losses if targets.row_weights is None else losses * targets.row_weights
    groups = weighted.view(len(targets.group_weights), -1).sum(1)
    if targets.reduction != "sum":
        counts = _counts(targets)
        groups = groups / counts.clamp(min=1)
        if targets.reduction == "mean":  # the mean of nothing is NaN with zero gradients, as in torch
            groups = groups + torch.where(counts == 0, torch.nan, 0)
    total = sum(weight * part for weight, part in zip(targets.group_weights, groups, strict=True))
    assert isinstance(total, Tensor)
    return Losses(total, groups, losses)


def shares_of_total(targets: Targets, dtype: torch.dtype) -> Tensor:
    """(rows,): the derivative of the total by each row's loss."""
    shares = (targets.words != targets.ignore_index).to(dtype).view(len(targets.group_weights), -1)
    if targets.reduction != "sum":
        shares /= _counts(targets).clamp(min=1)[:, None]
    for group, weight in zip(shares, targets.group_weights, strict=True):
        group *= weight
    shares = shares.flatten()
    return shares if targets.row_weights is None else (shares * targets.row_weights).where(shares != 0, 0)


def _counts(targets: Targets) -> Tensor:
    return (targets.words != targets.ignore_index).view(len(targets.group_weights), -1).sum(1)


def check_range(targets: Targets, vocabulary: int) -> None:
    words = targets.words
    outside = (words != targets.ignore_index) & ((words < 0) | (words >= vocabulary))
    if words.is_cuda:  # as torch does: an error from the device, without waiting for it
        torch._assert_async(~outside.any(), "a target is out of bounds")
    elif outside.any():
        raise IndexError(f"Target {words[outside][0]} is out of bounds.")
