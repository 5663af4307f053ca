"""What the drop-in modules share in deciding between the kernels and torch's own `forward`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from prescient_fast.ops.precision import autocast_dtype

EXPORTED = "a trace or an export records torch's own operation"
MALFORMED = "the arguments do not fit the module"

listeners: list[Callable[..., None]] = []  # `explain` hears of each call here


def record(module: nn.Module, *inputs: Any, **keywords: Any) -> None:
    for listen in listeners:
        listen(module, *inputs, **keywords)


def weight_shapes(inputs: int, hidden: int, bias: bool, projected: int = 0) -> list[tuple[int, ...]]:
    matrices = [(4 * hidden, inputs), (4 * hidden, projected or hidden)]
    return [*matrices, *[(4 * hidden,)] * (2 * bias), *[(projected, hidden)] * (projected > 0)]


def arguments_agree(
    x: Tensor, weights: list[Any], state: Any, shapes: list[Any], wide_state: bool = False
) -> bool:
    """Whether the weights, h and c have their `shapes`, x's device and, after autocast, its dtype."""
    if not (state is None or (isinstance(state, tuple | list) and len(state) == 2)):
        return False
    tensors, device, dtype = [*weights, *(state or ())], x.device, x.dtype
    return (
        len(weights) + 2 == len(shapes)
        and all(
            isinstance(t, Tensor) and t.shape == shape and t.device == device
            for t, shape in zip(tensors, shapes, strict=False)
        )
        and all(
            t.dtype == dtype or autocast_dtype(t) == autocast_dtype(x)
            for t in (weights if wide_state else tensors)
        )
    )


def call_as_leaf(module: nn.Module, input: torch.fx.Proxy, hx: Any, **keywords: Any) -> torch.fx.Proxy:
    """`torch.fx` records torch's modules as single calls, but would trace into ours."""
    tracer: Any = input.tracer
    return tracer.create_proxy("call_module", tracer.path_of_module(module), (input, hx), keywords)


def stock_twin(module: nn.Module, ours: type[nn.Module], stock: type[nn.Module]) -> nn.Module:
    """For TorchScript: a module of torch's class that shares all its attributes with `module`."""
    if type(module) is not ours:  # a subclass's own methods must not be lost
        return module
    twin = stock.__new__(stock)
    twin.__dict__ = module.__dict__
    return twin
