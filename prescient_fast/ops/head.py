"""The output layer and its cross-entropy under autograd, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops import reference
from prescient_fast.ops.autograd import differentiable_gradients, needs_gradient
from prescient_fast.ops.backend import device_obstacle, dtype_obstacle, unless_forced, use_kernel
from prescient_fast.ops.head_pass import head, sum_columns
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype
from prescient_fast.ops.reference import Targets

IGNORE = -100  # torch's default `ignore_index`

_FEWEST_LOGITS = 2**24
_MOST_WORDS = 64 * 65535  # the vocabulary's tiles are the grid's second axis
MOST_EARLY_INPUTS = 2**24  # beyond this, holding their gradient in fp32 would crowd the workspace


def size_obstacle(rows: int, weight: Tensor) -> str | None:
    """Why torch's few passes over all the logits are quicker than our many over the operands."""
    words, fewest = weight.shape[0], _FEWEST_LOGITS
    if weight.is_cpu:  # with no launches to pay for, what counts is the size of the operands
        fewest = min(fewest, 2**20 + 2 * (rows + words) * weight.shape[-1])
    return unless_forced("so few logits do not repay fusing") if rows * words < fewest else None


def kernel_obstacle(x: Tensor, weight: Tensor) -> str | None:
    """Why the logits should come from torch's matrix product, or None if from the kernel."""
    if obstacle := device_obstacle(x.device) or dtype_obstacle(x.device, autocast_dtype(x)):
        return obstacle
    if len(weight) > _MOST_WORDS:
        return f"the vocabulary has more than {_MOST_WORDS:,} words"
    if autocast_dtype(x) == torch.float32:
        return unless_forced("in fp32 the product outweighs what the kernel saves, and is left to cuBLAS")
    return None


def _kernel_dtype(x: Tensor, weight: Tensor) -> torch.dtype | None:
    return autocast_dtype(x) if use_kernel(kernel_obstacle(x, weight)) else None


def row_losses(x: Tensor, weight: Tensor, biases: Tensor, targets: Targets) -> Tensor:
    """`reference.row_losses`. The backward pass computes the logits again."""
    return _RowLosses.apply(x, weight, biases, targets, _kernel_dtype(x, weight))


def weighted_loss(
    x: Tensor, weight: Tensor, biases: Tensor, targets: Targets, row_weight: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows' weighted sum, and their losses, detached.

    Here the gradients are known up to a factor while the logits are at hand, which saves a product.
    """
    if needs_gradient(x, weight, biases) and not row_weight.requires_grad and x.numel() <= MOST_EARLY_INPUTS:
        return _WeightedLoss.apply(x, weight, biases, targets, _kernel_dtype(x, weight), row_weight)
    losses = row_losses(x, weight, biases, targets)
    return _weighted_sum(losses, row_weight), losses.detach()


def _weighted_sum(losses: Tensor, row_weight: Tensor) -> Tensor:
    # An ignored row's stand-in target may have an infinite loss.
    return (torch.where((row_weight == 0) & ~losses.isfinite(), 0, losses) * row_weight).sum()


def _scaled(gradient: Tensor, factor: Tensor, like: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # it fuses these itself, and cannot trace `out=` of another dtype
        return (gradient * factor).to(like.dtype)
    return torch.mul(gradient, factor, out=like.new_empty(like.shape))


def _split_sums(sums: Tensor, unit: Tensor, weight: Tensor, biases: Tensor, wanted: list[bool]) -> list[Any]:
    start, _ = sum_columns(weight.shape[1], len(biases), wanted)
    high, low = (sums[:, start + half : start + 2 * len(biases) : 2] for half in (0, 1))
    return [
        _scaled(sums[:, : weight.shape[1]], unit, weight) if wanted[1] else None,
        _scaled((high + low).T, unit, biases) if wanted[2] else None,
    ]


def _second_order(ctx: Any, row_weight: Tensor) -> list[Tensor | None]:
    def naive(x: Tensor, weight: Tensor, biases: Tensor) -> list[Tensor]:
        return [reference.row_losses(x, weight, biases, ctx.targets)]

    return differentiable_gradients(naive, ctx.saved_tensors[:3], [row_weight])


class _RowLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, biases: Tensor, targets: Targets, dtype: Any) -> Tensor:
        ctx.save_for_backward(x, weight, biases)
        ctx.targets, ctx.dtype = targets, dtype
        return head(x, weight, biases, *targets, dtype, None, [False] * 3, x.dtype)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if torch.is_grad_enabled():
            return *_second_order(ctx, upstream), None, None
        (x, weight, biases), wanted = ctx.saved_tensors, list(ctx.needs_input_grad[:3])
        _, dx, sums, unit = head(x, weight, biases, *ctx.targets, ctx.dtype, upstream, wanted, x.dtype)
        return dx if wanted[0] else None, *_split_sums(sums, unit, weight, biases, wanted), None, None


class _WeightedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, biases: Tensor, targets: Targets, dtype: Any, row_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        wanted = list(ctx.needs_input_grad[:3])
        losses, *early = head(x, weight, biases, *targets, dtype, row_weight, wanted, at_least_fp32(x.dtype))
        ctx.save_for_backward(x, weight, biases, row_weight, *early)
        ctx.targets = targets
        ctx.mark_non_differentiable(losses)
        return _weighted_sum(losses, row_weight), losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> Any:
        x, weight, biases, row_weight, dx, sums, unit = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *_second_order(ctx, upstream * row_weight), None, None, None
        wanted = list(ctx.needs_input_grad[:3])
        others = _split_sums(sums, unit * upstream, weight, biases, wanted)
        return _scaled(dx, upstream, x) if wanted[0] else None, *others, None, None, None
