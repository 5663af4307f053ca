"""The drop-in for `F.linear_cross_entropy`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.head import head_losses, row_losses
from prescient_fast.ops.head_reference import IGNORE, Targets
from prescient_fast.ops.head_route import fits, size_obstacle
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype

_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}
_cross_entropy: Any = torch._C._nn.cross_entropy_loss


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
    shape = linear_weight.shape
    if len(shape) == 2 and reduction in _REDUCTIONS:
        if size_obstacle(target.numel(), linear_weight):
            if input.dim() == 2 and (linear_bias is None or linear_bias.shape == shape[:1]):
                # Skipping `F.cross_entropy`'s own Python pays for ours, which a tiny head would feel.
                logits, code = F.linear(input, linear_weight, linear_bias), _REDUCTIONS[reduction]
                return _cross_entropy(logits, target, weight, code, ignore_index, label_smoothing)
        elif (
            0 <= label_smoothing <= 1
            and (weight is None or (weight.shape == shape[:1] and not weight.requires_grad))
            and can_fuse(input, linear_weight, linear_bias, target)
        ):
            return _fused(
                input, linear_weight, linear_bias, target, weight, reduction, ignore_index, label_smoothing
            )
    settings = {"reduction": reduction, "ignore_index": ignore_index, "label_smoothing": label_smoothing}
    return _unfused(input, linear_weight, linear_bias, target, weight=weight, **settings)


def _fused(
    input: Tensor, linear_weight: Tensor, bias: Tensor | None, target: Tensor,
    weight: Tensor | None, reduction: str, ignore_index: int, label_smoothing: float,
) -> Tensor:  # fmt: skip
    x, biases = input.reshape(-1, input.shape[-1]), None if bias is None else bias[None]
    wide = at_least_fp32(input.dtype)
    dtype = wide if torch.is_autocast_enabled(x.device.type) else input.dtype
    targets = Targets(target.flatten(), (1.0,), "sum" if reduction == "none" else reduction, ignore_index)
    if weight is not None or label_smoothing:
        classes = x.new_ones(linear_weight.shape[0], dtype=wide) if weight is None else weight.to(wide)
        targets = _weighted(targets, classes, label_smoothing)
    if reduction != "none":
        return head_losses(x, linear_weight, biases, targets, dtype).total
    losses = row_losses(x, linear_weight, biases, targets)
    if targets.row_weights is not None:
        losses = losses * targets.row_weights
    return losses.view(target.shape).to(dtype)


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


def _unfused(
    input: Tensor, linear_weight: Tensor, bias: Tensor | None, target: Tensor, **settings: Any
) -> Tensor:
    if linear_weight.dim() < 2:
        raise RuntimeError(f"expected linear_weight with at least 2 dimensions, got {linear_weight.dim()}")
    classes, leading = linear_weight.shape[:-1], input.shape[:-1]
    if bias is not None and bias.shape != classes:
        raise RuntimeError(f"expected linear_bias shape {tuple(classes)}, got {tuple(bias.shape)}")
    if len(classes) == 1:
        logits = F.linear(input, linear_weight, bias)
    else:
        flat_bias = None if bias is None else bias.flatten()
        logits = F.linear(input, linear_weight.flatten(0, -2), flat_bias).unflatten(-1, classes)
    if len(leading) < 2:
        return F.cross_entropy(logits, target, **settings)
    if target.shape[: len(leading)] != leading:
        raise ValueError(
            f"expected a target whose shape starts with {tuple(leading)}, got {tuple(target.shape)}"
        )
    loss = F.cross_entropy(
        logits.flatten(0, len(leading) - 1), target.flatten(0, len(leading) - 1), **settings
    )
    return loss.unflatten(0, leading) if loss.dim() else loss
