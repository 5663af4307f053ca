"""The drop-in for `F.linear_cross_entropy`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.backend import recording_a_graph, transform_obstacle
from prescient_fast.ops.head import IGNORE, row_losses, size_obstacle, weighted_loss
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype
from prescient_fast.ops.reference import Targets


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
    settings: dict[str, Any] = {"weight": weight, "reduction": reduction, "label_smoothing": label_smoothing}
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("ignore_index cannot be specified when target contains probabilities")
    ignore_index = IGNORE if ignore_index is None else ignore_index
    usual_settings = reduction in ("mean", "sum", "none") and 0 <= label_smoothing <= 1
    usual_weight = weight is None or (weight.shape == linear_weight.shape[:1] and not weight.requires_grad)
    large = linear_weight.dim() == 2 and size_obstacle(target.numel(), linear_weight) is None
    if not (
        large and usual_settings and usual_weight and can_fuse(input, linear_weight, linear_bias, target)
    ):
        return _unfused(input, linear_weight, linear_bias, target, ignore_index=ignore_index, **settings)

    x, dtype = input.reshape(-1, input.shape[-1]), at_least_fp32(input.dtype)
    kept = target.flatten() != ignore_index
    targets = Targets(torch.where(kept, target.flatten(), 0), [len(x)])
    counted = kept.to(dtype)
    if weight is not None:  # the head reports a target out of range, so the clamp hides nothing
        counted = counted * weight.to(dtype)[targets.words.clamp(0, len(weight) - 1)]
    row_weight = counted
    if label_smoothing:
        classes = counted.new_ones(len(linear_weight)) if weight is None else weight.to(dtype)
        spread_out = label_smoothing * classes.mean() * kept
        row_weight = (1 - label_smoothing) * counted + spread_out
        share = torch.where(row_weight != 0, spread_out / row_weight, 0)
        targets = targets._replace(smoothing=share, spread=(classes / classes.sum()).nan_to_num())
    biases = counted.new_zeros(1, len(linear_weight)) if linear_bias is None else linear_bias[None]

    if reduction == "none":
        loss = (torch.where(kept, row_losses(x, linear_weight, biases, targets), 0) * row_weight).view(
            target.shape
        )
    elif reduction == "sum":
        loss = weighted_loss(x, linear_weight, biases, targets, row_weight)[0]
    else:  # the mean of nothing is NaN with zero gradients, as in torch
        total = counted.sum()
        row_weight = torch.where(kept, row_weight / total, 0)
        loss = weighted_loss(x, linear_weight, biases, targets, row_weight)[0] + 0 / total
    return loss if torch.is_autocast_enabled(x.device.type) else loss.to(input.dtype)


def can_fuse(input: Tensor, linear_weight: Tensor, bias: Tensor | None, target: Tensor) -> bool:
    """False for what only torch can do, and for mistakes, which torch then names."""
    if recording_a_graph() or transform_obstacle(input, linear_weight, bias, target):
        return False
    if (
        not (input.is_cpu or input.is_cuda)
        or input.numel() == 0
        or linear_weight.numel() == 0
        or linear_weight.dim() != 2
    ):
        return False
    floats = [input, linear_weight] if bias is None else [input, linear_weight, bias]
    return (
        target.dtype == torch.int64
        and input.shape == (*target.shape, linear_weight.shape[1])
        and (bias is None or bias.shape == linear_weight.shape[:1])
        and input.is_floating_point()
        and all(t.device == target.device and autocast_dtype(t) == autocast_dtype(input) for t in floats)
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
