"""One pass of the head on the path that its route picks, eagerly or as an operator for `torch.compile`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops.autograd import register
from prescient_fast.ops.backend import use_kernel
from prescient_fast.ops.first_use import first_use_obstacle
from prescient_fast.ops.head_chunks import run_in_chunks
from prescient_fast.ops.head_pass import Gradients, Wanted
from prescient_fast.ops.head_reference import IGNORE, Losses, Targets
from prescient_fast.ops.head_route import TOLERANCES, kernel_obstacle, precision_of, sample_like
from prescient_fast.ops.precision import at_least_fp32, matmul_sums_in_fp16, no_autocast

# Turns a pass's early gradients into the final ones, given the total's own gradient or None for 1.
Finish = Callable[[Gradients, Tensor | None, Wanted], Gradients]


def head_obstacle(
    x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets, wanted: Wanted,
    dtype: torch.dtype, total_dtype: torch.dtype | None,
) -> str | None:  # fmt: skip
    """Why the kernels do not run this call, or None."""
    if obstacle := kernel_obstacle(weight, dtype):
        return obstacle
    precision = precision_of(weight, dtype)
    if precision in ("fp16", "tf32") and any(wanted) and matmul_sums_in_fp16():
        return "with `allow_fp16_accumulation`, cuBLAS cannot give an fp16 product in fp32"
    dtypes = [
        None if t is None else t.dtype for t in (x, weight, biases, targets.row_weights, targets.spread)
    ]
    check = partial(_check, x, weight, biases, targets, wanted, precision, total_dtype)
    return first_use_obstacle("head", (precision, wanted, total_dtype, *dtypes), x.device, check)


def run_pass(
    x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets, wanted: Wanted,
    dtype: torch.dtype,  # of the products
    total_dtype: torch.dtype | None,  # None if only the rows' losses matter
) -> tuple[Losses, Gradients, Finish]:  # fmt: skip
    if torch.compiler.is_compiling():
        words, weights, *rest = targets
        total, groups, rows, *early = _head_operator(
            x, weight, biases, words, list(weights), *rest, *wanted, dtype
        )
        dx, d_weight, d_biases = (g if kind else None for g, kind in zip(early, wanted, strict=True))
        return Losses(total.to(total_dtype or total.dtype), groups, rows), (dx, d_weight, d_biases), _scaled
    return _run_now(x, weight, biases, targets, wanted, dtype, total_dtype)


def _run_now(
    x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets, wanted: Wanted,
    dtype: torch.dtype, total_dtype: torch.dtype | None,
) -> tuple[Losses, Gradients, Finish]:  # fmt: skip
    with no_autocast(x):
        if use_kernel(head_obstacle(x, weight, biases, targets, wanted, dtype, total_dtype)):
            return _on_kernels(x, weight, biases, targets, wanted, precision_of(weight, dtype), total_dtype)
        losses, early = run_in_chunks(x, weight, biases, targets, wanted)
        return losses._replace(total=losses.total.to(total_dtype or losses.total.dtype)), early, _scaled


def _on_kernels(
    x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets, wanted: Wanted,
    precision: str, total_dtype: torch.dtype | None,
) -> tuple[Losses, Gradients, Finish]:  # fmt: skip
    from prescient_fast.ops import head_fused

    losses, early = head_fused.run_on_kernels(x, weight, biases, targets, wanted, precision, total_dtype)
    return losses, early, partial(head_fused.finish, shape=(len(targets.group_weights), *weight.shape))


def _scaled(early: Gradients, upstream: Tensor | None, wanted: Wanted) -> Gradients:
    def scaled(gradient: Tensor | None, dtype: Any) -> Tensor | None:
        if gradient is None or upstream is None:
            return None if gradient is None else gradient.to(dtype)
        if torch.compiler.is_compiling():  # it fuses these itself, and cannot trace `out=` of another dtype
            return (gradient * upstream).to(dtype)
        return torch.mul(gradient, upstream, out=torch.empty_like(gradient, dtype=dtype))

    return scaled(early[0], wanted.x), scaled(early[1], wanted.weight), scaled(early[2], wanted.biases)


def _check(
    x: Tensor, weight: Tensor, biases: Tensor | None, like: Targets, wanted: Wanted,
    precision: str, total_dtype: torch.dtype | None, generator: torch.Generator,
) -> tuple[list[tuple[Tensor, Tensor]], float]:  # fmt: skip
    groups = min(len(like.group_weights), 2)
    x, weight, biases, words = sample_like(x, weight, biases, groups, generator)
    shares = torch.rand(len(x) + len(weight), generator=generator, device=x.device, dtype=torch.float32)
    own, spread = shares.split([len(x), len(weight)])
    smoothing = (None, None) if like.spread is None else (own / 4, spread / spread.sum())
    targets = Targets(
        words, (1.0,) * groups, "sum", IGNORE, None if like.row_weights is None else own, *smoothing
    )
    losses, early, finish = _on_kernels(x, weight, biases, targets, wanted, precision, total_dtype)
    exact, gradients = run_in_chunks(x.double(), weight, biases, targets, wanted)
    upstream = None if total_dtype is None else torch.ones_like(losses.total)
    ours = None if upstream is None else losses.total, losses.rows, *finish(early, upstream, wanted)
    pairs = zip(ours, (exact.total, exact.rows, *gradients), strict=True)
    return [(a, b) for a, b in pairs if a is not None and b is not None], TOLERANCES[precision]


def _head(
    x: Tensor, weight: Tensor, biases: Tensor | None,
    words: Tensor, group_weights: list[float], reduction: str, ignore_index: int,
    row_weights: Tensor | None, smoothing: Tensor | None, spread: Tensor | None,
    dx: torch.dtype | None, d_weight: torch.dtype | None, d_biases: torch.dtype | None, dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    targets = Targets(words, group_weights, reduction, ignore_index, row_weights, smoothing, spread)
    wanted = Wanted(dx, d_weight, d_biases)
    losses, early, finish = _run_now(x, weight, biases, targets, wanted, dtype, at_least_fp32(x.dtype))
    a, b, c = (x.new_empty(0) if gradient is None else gradient for gradient in finish(early, None, wanted))
    return *losses, a, b, c


def _shapes(x: Tensor, weight: Tensor, _: Any, __: Any, group_weights: list[float], *rest: Any) -> Any:
    groups, shapes = len(group_weights), (x.shape, weight.shape, (len(group_weights), weight.shape[0]))
    losses = (x.new_empty(shape, dtype=at_least_fp32(x.dtype)) for shape in ((), (groups,), (x.shape[0],)))
    pairs = zip(shapes, rest[-4:-1], strict=True)
    return *losses, *(x.new_empty(0 if dtype is None else shape, dtype=dtype) for shape, dtype in pairs)


_head_operator = register(_head, _shapes)
