"""The drop-in for `F.linear_cross_entropy`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.head import head_losses, row_losses
from prescient_fast.ops.head_reference import IGNORE, Targets
from prescient_fast.ops.head_route import fits, size_obstacle
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype


def linear_cross_entropy(
    input: Tensor,  # (..., width)
    linear_weight: Tensor,  # (vocabulary, width)
    target: Tensor,  # (...)
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`F.cross_entropy(F.linear(input, linear_weight, linear_bias), target)`, without holding the logits.

    The arguments are those of torch's `F.linear_cross_entropy`. `options` tunes torch's chunks, and is
    not needed here. Leading dimensions are flattened, and come back with `reduction="none"`.
    """
    if ignore_index is None:
        ignore_index = IGNORE
    elif target.is_floating_point():
        raise RuntimeError("ignore_index cannot be specified when target contains probabilities")
    if (
        linear_weight.dim() != 2
        or size_obstacle(target.numel(), linear_weight)
        or not (reduction in ("mean", "sum", "none") and 0 <= label_smoothing <= 1)
        or not (weight is None or (weight.shape == linear_weight.shape[:1] and not weight.requires_grad))
        or not can_fuse(input, linear_weight, linear_bias, target)
    ):
        logits = _logits(input, linear_weight, linear_bias)
        if input.dim() <= 2:
            return F.cross_entropy(
                logits, target, weight, None, ignore_index, None, reduction, label_smoothing
            )
        leading = input.shape[:-1]
        if target.shape[: len(leading)] != leading:
            raise ValueError(
                f"expected a target whose shape starts with {tuple(leading)}, got {tuple(target.shape)}"
            )
        logits, target = logits.flatten(0, len(leading) - 1), target.flatten(0, len(leading) - 1)
        loss = F.cross_entropy(logits, target, weight, None, ignore_index, None, reduction, label_smoothing)
        return loss.unflatten(0, leading) if loss.dim() else loss

    x, biases = input.reshape(-1, input.shape[-1]), None if linear_bias is None else linear_bias[None]
    wide = at_least_fp32(input.dtype)
    dtype = wide if torch.is_autocast_enabled(x.device.type) else input.dtype
    targets = Targets(target.flatten(), (1.0,), "sum" if reduction == "none" else reduction, ignore_index)
    if weight is not None or label_smoothing:
        classes = x.new_ones(linear_weight.shape[0], dtype=wide) if weight is None else weight.to(wide)
        targets = _weighted(targets, classes, label_smoothing)
    if reduction != "none":
        return head_losses(x, linear_weight, biases, targets, dtype).total
    losses = row_losses(x, linear_weight, biases, targets)
    return (
        (losses if targets.row_weights is None else losses * targets.row_weights).view(target.shape).to(dtype)
    )


def _weighted(targets: Targets, classes: Tensor, label_smoothing: float) -> Targets:
    """With torch's meaning of the classes' weights, and of smoothing among them."""
    kept = targets.words != targets.ignore_index
    # The head reports a target out of range, so the clamp hides nothing.
    row_weights = counted = classes[targets.words.clamp(0, classes.shape[0] - 1)] * kept
    smoothing = spread = None
    if label_smoothing:
        spread_out = label_smoothing * classes.mean() * kept
        row_weights = (1 - label_smoothing) * counted + spread_out
        smoothing = torch.where(row_weights != 0, spread_out / row_weights, 0)
        spread = (classes / classes.sum()).nan_to_num()
    if targets.reduction == "mean":  # which counts rows, where torch adds up their classes' weights
        row_weights = torch.where(kept, row_weights * (kept.sum() / counted.sum()), 0)
    return Targets(*targets[:4], row_weights, smoothing, spread)


def can_fuse(input: Tensor, linear_weight: Tensor, bias: Tensor | None, target: Tensor) -> bool:
    """False for what only torch can do, and for mistakes, which torch then names."""
    return fits(input, linear_weight, bias, target) and all(
        t is None or autocast_dtype(t) == autocast_dtype(input) for t in (linear_weight, bias)
    )


def _logits(input: Tensor, linear_weight: Tensor, bias: Tensor | None) -> Tensor:
    if linear_weight.dim() < 2:
        raise RuntimeError(f"expected linear_weight with at least 2 dimensions, got {linear_weight.dim()}")
    classes = linear_weight.shape[:-1]
    if bias is not None and bias.shape != classes:
        raise RuntimeError(f"expected linear_bias shape {tuple(classes)}, got {tuple(bias.shape)}")
    if len(classes) == 1:
        return F.linear(input, linear_weight, bias)
    flat_bias = None if bias is None else bias.flatten()
    return F.linear(input, linear_weight.flatten(0, -2), flat_bias).unflatten(-1, classes)
