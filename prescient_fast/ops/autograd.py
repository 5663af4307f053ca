"""What the fused operations share in autograd and in `torch.library`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops.precision import no_autocast


def register(implementation: Callable[..., Any], shapes: Callable[..., Any]) -> Any:
    """Make `implementation` an operator that `torch.compile` calls whole. `shapes` gives empty results.

    `torch.library.custom_op` would add an autograd layer, at tens of microseconds a call.
    """
    name = implementation.__name__.lstrip("_")

    def in_given_dtypes(*arguments: Any) -> Any:
        with no_autocast(arguments[0]):
            return implementation(*arguments)

    torch.library.define(f"prescient::{name}", torch.library.infer_schema(implementation, mutates_args=()))
    torch.library.impl(f"prescient::{name}", "default", in_given_dtypes)
    torch.library.register_fake(f"prescient::{name}", shapes)
    return getattr(torch.ops.prescient, name).default


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def in_memory(gradient: Tensor | None) -> Any:
    """`gradient` as a kernel can read it. torch may have negated or zeroed it by a flag alone."""
    if gradient is None or not (gradient.is_neg() or gradient._is_zerotensor()):
        return gradient
    return torch.zeros(gradient.shape, dtype=gradient.dtype, device=gradient.device).add_(gradient)


def needs_reference(upstream: Sequence[Tensor | None]) -> bool:
    """Whether a backward pass must itself be differentiable, or is batched as by `is_grads_batched`."""
    if torch.compiler.is_compiling():
        return False
    return (
        torch.is_grad_enabled()
        or torch._C._are_functorch_transforms_active()
        or any(t is not None and torch._C._functorch.is_legacy_batchedtensor(t) for t in upstream)
    )


def differentiable_gradients(
    reference: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    upstream: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The backward pass where `needs_reference`: autograd through a plain-PyTorch `reference`."""
    create_graph, seeds = torch.is_grad_enabled(), [t for t in upstream if t is not None]
    with torch.enable_grad(), no_autocast(seeds[0]):
        # Fresh views keep apart inputs that are the same tensor, or that depend on each other.
        views = [None if t is None else t.view_as(t) for t in inputs]
        wanted = [t for t in views if t is not None and t.requires_grad]
        results = [t for t, seed in zip(reference(*views), upstream, strict=True) if seed is not None]
        found = iter(
            torch.autograd.grad(results, wanted, seeds, create_graph=create_graph, allow_unused=True)
        )
    return [next(found) if t is not None and t.requires_grad else None for t in views]
