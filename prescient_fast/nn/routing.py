"""What the drop-in modules share in deciding between the kernels and torch's own `forward`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from prescient_fast.ops.backend import use_kernel
from prescient_fast.ops.lstm import Shape
from prescient_fast.ops.precision import autocast_dtype


class Route(NamedTuple):
    """Where a call goes. With no obstacle it runs on the kernels, with this shape and in this dtype."""

    obstacle: str | None
    shape: Shape = Shape(0, 0, 0)
    dtype: torch.dtype = torch.float32


EXPORTED = Route("a trace or an export records torch's own operation")
MALFORMED = Route("the arguments do not fit the module")


def runs_on_kernels(route: Route) -> bool:
    # Even where the kernels are forced, these two must reach torch: one to be recorded, one to be refused.
    return route.obstacle not in (EXPORTED.obstacle, MALFORMED.obstacle) and use_kernel(route.obstacle)


def weight_shapes(inputs: int, hidden: int, bias: bool) -> list[tuple[int, ...]]:
    return [(4 * hidden, inputs), (4 * hidden, hidden), *[(4 * hidden,)] * (2 * bias)]


def arguments_agree(
    x: Tensor, state: Any, state_shape: tuple[int, ...], weights: list[Any], shapes: list[tuple[int, ...]]
) -> bool:
    """Whether the state and weights have their shapes, x's device and, after autocast, its dtype."""
    if state is not None:
        if not (isinstance(state, tuple | list) and len(state) == 2):
            return False
        weights, shapes = [*weights, *state], [*shapes, state_shape, state_shape]
    dtype = autocast_dtype(x)
    return len(weights) == len(shapes) and all(
        isinstance(tensor, Tensor)
        and (tensor.shape, tensor.device) == (shape, x.device)
        and (tensor.dtype == x.dtype or autocast_dtype(tensor) == dtype)
        for tensor, shape in zip(weights, shapes, strict=True)
    )


def call_as_leaf(module: nn.Module, input: torch.fx.Proxy, hx: Any) -> torch.fx.Proxy:
    """`torch.fx` records torch's modules as single calls, but would trace into ours."""
    tracer: Any = input.tracer
    return tracer.create_proxy("call_module", tracer.path_of_module(module), (input, hx), {})


def stock_twin(module: nn.Module, ours: type[nn.Module], stock: type[nn.Module]) -> nn.Module:
    """For TorchScript: a module of torch's class that shares all its attributes with `module`."""
    if type(module) is not ours:  # a subclass's own methods must not be lost
        return module
    twin = stock.__new__(stock)
    twin.__dict__ = module.__dict__
    return twin
