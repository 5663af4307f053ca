"""The first-use check of the Step kernels: one step at the user's sizes, beside torch's cell in fp32."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops.step_layer import StepLayer, step_kernels


def compared_with_torch(
    shape: tuple[Any, ...], gradients: bool, generator: torch.Generator
) -> tuple[Iterable[tuple[Tensor, Tensor]], float]:
    """`shape` is the arguments of `step_kernels`."""
    kernels = step_kernels(*shape)
    batch, inputs, hidden, dtype = shape[:4]

    def drawn(*size: int, scale: float = 1.0) -> Tensor:
        return torch.randn(size, generator=generator, device=generator.device, dtype=dtype).mul_(scale)

    given = [drawn(batch, width) for width in (inputs, hidden, hidden)]
    given += [drawn(4 * hidden, width, scale=0.5 * width**-0.5) for width in (inputs, hidden)]
    given += [drawn(4 * hidden, scale=0.5) for _ in range(2)]
    wide = [tensor.detach().float().requires_grad_(gradients) for tensor in given]
    layer = StepLayer(kernels, (batch, hidden), dtype, with_output=False)
    expected: tuple[Tensor, ...] = torch.lstm_cell(wide[0], wide[1:3], *wide[3:])
    if gradients:
        ours, upstream = (
            layer.differentiable(*(t.requires_grad_() for t in given)),
            [drawn(batch, hidden)] * 2,
        )
        ours += torch.autograd.grad(ours, given, upstream)
        expected += torch.autograd.grad(expected, wide, [t.float() for t in upstream])
    else:
        ours = layer.forward(*given)
    return zip(ours, expected, strict=True), 5e-2 if dtype == torch.bfloat16 else 1e-2
