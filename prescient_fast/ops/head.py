"""The output layer and its cross-entropy under autograd, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops import head_reference
from prescient_fast.ops.autograd import differentiable_gradients, needs_gradient, needs_reference
from prescient_fast.ops.head_dispatch import head_obstacle, run_pass
from prescient_fast.ops.head_pass import Wanted
from prescient_fast.ops.head_reference import IGNORE as IGNORE
from prescient_fast.ops.head_reference import Losses, Targets
from prescient_fast.ops.head_route import precision_of, size_obstacle
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype

MOST_EARLY_INPUTS = 2**24  # beyond this, holding their gradient in fp32 would crowd the workspace


def head_losses(
    x: Tensor,  # (rows, width)
    weight: Tensor,  # (vocabulary, width)
    biases: Tensor | None,  # (groups, vocabulary)
    targets: Targets,
    dtype: torch.dtype | None = None,  # of the total; at least fp32 unless given
) -> Losses:
    """Only the total carries a gradient.

    The gradients are known up to a factor while the logits are at hand, which saves a product.
    """
    dtype = dtype or at_least_fp32(x.dtype)
    if not needs_gradient(x, weight, biases, targets.row_weights):
        return run_pass(x, weight, biases, targets, Wanted(), autocast_dtype(x), dtype)[0]
    if x.numel() <= MOST_EARLY_INPUTS and not needs_gradient(targets.row_weights):
        return Losses(*_Total.apply(x, weight, biases, targets, autocast_dtype(x), dtype))
    total, groups, rows = head_reference.reduce(row_losses(x, weight, biases, targets), targets)
    return Losses(total.to(dtype), groups.detach(), rows.detach())


def row_losses(x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets) -> Tensor:
    """`head_reference.row_losses`. The backward pass computes the logits again."""
    groups = len(targets.group_weights)
    plain = Targets(targets.words, (1.0,) * groups, "sum", targets.ignore_index, None, *targets[5:])
    return _RowLosses.apply(x, weight, biases, plain, autocast_dtype(x))


def explain_head(x: Tensor, weight: Tensor, words: Tensor) -> str:
    """The path of a call that could be fused, as "path: reason"."""
    if obstacle := size_obstacle(words.numel(), weight):
        return f"torch: {obstacle}"
    dtype = autocast_dtype(x)
    if obstacle := head_obstacle(x, weight, None, Targets(words), Wanted(x.dtype), dtype, x.dtype):
        return f"torch, in chunks: {obstacle}"
    how = {"tf32": "TF32, through fp16 products", "fp32": "fp32, through products of high and low halves"}
    return f"fused head: {how.get(precision_of(weight, dtype), dtype)}"


def _wanted(ctx: Any, x: Tensor, weight: Tensor, biases: Tensor | None, early: bool = False) -> Wanted:
    """Early gradients are yet to be multiplied by the total's own, so they must not be rounded."""
    inputs = zip((x, weight, biases), ctx.needs_input_grad[:3], strict=True)
    dtypes = [t.dtype if t is not None and needed else None for t, needed in inputs]
    return Wanted(*(at_least_fp32(dtype) if dtype and early else dtype for dtype in dtypes))


def _by_reference(ctx: Any, upstream: Tensor, total: bool) -> list[Tensor | None]:
    def naive(x: Tensor, weight: Tensor, biases: Tensor | None) -> list[Tensor]:
        losses = head_reference.row_losses(x, weight, biases, ctx.targets)
        return [head_reference.reduce(losses, ctx.targets).total.to(upstream.dtype) if total else losses]

    return differentiable_gradients(naive, ctx.saved_tensors[:3], [upstream])


def _result(loss: Tensor) -> Tensor:
    """`torch.compile` in 2.11 loses the gradient of a result that is also an intermediate."""
    return loss.detach() if torch.compiler.is_compiling() else loss


class _RowLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, biases: Any, targets: Targets, dtype: Any) -> Tensor:
        ctx.save_for_backward(x, weight, biases, targets.words)  # the words, so that a change is noticed
        ctx.targets, ctx.dtype = targets, dtype
        return _result(run_pass(x, weight, biases, targets, Wanted(), dtype, None)[0].rows)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if needs_reference([upstream]):
            return *_by_reference(ctx, upstream, total=False), None, None
        x, weight, biases, _ = ctx.saved_tensors
        targets, wanted = (
            ctx.targets._replace(row_weights=upstream),
            _wanted(ctx, x, weight, biases),
        )
        _, early, finish = run_pass(x, weight, biases, targets, wanted, ctx.dtype, None)
        return *finish(early, None, wanted), None, None


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, biases: Any, targets: Targets, dtype: Any, total_dtype: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        wanted = _wanted(ctx, x, weight, biases, early=True)
        losses, early, ctx.finish = run_pass(x, weight, biases, targets, wanted, dtype, total_dtype)
        ctx.save_for_backward(x, weight, biases, *early)
        ctx.targets = targets
        ctx.mark_non_differentiable(losses.groups, losses.rows)
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)
        return _result(losses.total), losses.groups, losses.rows

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, *_: Any) -> Any:
        if upstream is None:
            return (None,) * 6
        if needs_reference([upstream]):
            return *_by_reference(ctx, upstream, total=True), None, None, None
        x, weight, biases, *early = ctx.saved_tensors
        return *ctx.finish(early, upstream, _wanted(ctx, x, weight, biases)), None, None, None
