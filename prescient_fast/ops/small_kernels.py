"""The route of the operations around the layers, each with a simple kernel and a plain reference."""

from collections.abc import Callable, Hashable
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from prescient_fast.gpu import INTERPRETER, describe
from prescient_fast.ops.backend import device_obstacle, dtype_obstacle, recording_a_graph, transform_obstacle
from prescient_fast.ops.first_use import first_use_obstacle

Operation = Callable[..., Tensor]


def runs_on_kernel(
    name: str,
    tensors: tuple[Tensor, ...],  # the call's floating-point ones
    variant: Hashable,  # beyond their dtypes
    both: tuple[Operation, Operation],  # the fused operation and its reference
    sample: Callable[[torch.Generator], tuple[Any, ...]],  # arguments for both, for the check on first use
) -> bool:
    device = tensors[0].device
    if torch.compiler.is_compiling() or device_obstacle(device) or describe(device) == INTERPRETER:
        return False  # the compiler fuses the reference itself
    if recording_a_graph() or transform_obstacle(*tensors):
        return False
    if any(dtype_obstacle(device, t.dtype) or t.device != device or not t.numel() for t in tensors):
        return False

    def check(generator: torch.Generator) -> tuple[list[tuple[Tensor, Tensor]], float]:
        arguments = sample(generator)
        leaves = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
        results = [operation(*arguments) for operation in both]
        upstream = torch.empty_like(results[0]).normal_(generator=generator)
        ours, theirs = ([y, *(torch.autograd.grad(y, leaves, upstream) if leaves else ())] for y in results)
        return list(zip(ours, theirs, strict=True)), max(1e-5, *(4 * torch.finfo(t.dtype).eps for t in ours))

    kinds = tuple((t.dtype, t.requires_grad) for t in tensors)
    return first_use_obstacle(name, (kinds, variant), device, check) is None


def drawn_like(like: Tensor, generator: torch.Generator, *shape: int) -> Tensor:
    values = torch.randn(shape, generator=generator, device=like.device)
    return values.to(like.dtype).requires_grad_(like.requires_grad)


@cache
def kernels_of(name: str) -> Any:
    """Imported late, since Triton is slow to load and may be absent."""
    return import_module(f"prescient_fast.kernels.{name}")


@cache
def launcher(kernel: Any, *constants: Any, **options: Any) -> Any:
    return kernels_of("launch").Launcher(kernel, *constants, **options)
