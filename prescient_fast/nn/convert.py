"""Swaps a model's LSTMs for ours, and back, by changing their class: parameters and hooks stay."""

import contextlib
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from prescient_fast.nn.cell import LSTMCell
from prescient_fast.nn.lstm import LSTM

Model = TypeVar("Model", bound=nn.Module)

_OURS: dict[type, type] = {nn.LSTM: LSTM, nn.LSTMCell: LSTMCell}
_STOCK = {ours: stock for stock, ours in _OURS.items()}  # grows as subclasses are converted


def convert(model: Model) -> Model:
    """Put every LSTM and LSTMCell in `model` on the fused kernels, in place. Returns `model`."""
    if not any(isinstance(module, nn.LSTM | nn.LSTMCell) for module in model.modules()):
        warnings.warn(
            f"convert found no nn.LSTM or nn.LSTMCell in this {type(model).__name__}, and changed nothing. "
            "It cannot see into scripted or quantised modules, or into a plain list of modules.",
            stacklevel=2,
        )
    return _swap_classes(model, _fast_class)


def revert(model: Model) -> Model:
    """Turn them back into torch's, in place, for tools such as `quantize_dynamic` that skip subclasses."""
    return _swap_classes(model, lambda cls: _STOCK.get(cls, cls))


def _swap_classes(model: Model, replacement: Callable[[type], type]) -> Model:
    for module in model.modules():
        if isinstance(module, nn.LSTM | nn.LSTMCell):
            new = replacement(parametrize.type_before_parametrizations(module))
            if parametrize.is_parametrized(module):  # torch has put a class of its own on top
                new = type(type(module).__name__, (new,), dict(vars(type(module))))
            old_forward, module.__class__ = module.__class__.forward, new
            if "forward" in vars(module):
                _rebind_forward(module, old_forward)
    return model


def _rebind_forward(module: nn.Module, old_forward: Callable[..., Any]) -> None:
    """Wrappers such as accelerate's keep the bound `forward`, which does not follow a change of class."""
    old, new = MethodType(old_forward, module), MethodType(type(module).forward, module)
    seen: set[int] = set()

    def rebound(value: Any) -> Any:
        if isinstance(value, MethodType):
            if value == old:
                return new
            rebound(value.__func__)
        elif callable(value) and not isinstance(value, nn.Module | type) and id(value) not in seen:
            seen.add(id(value))
            rebind_attributes(value)
            if isinstance(value, partial):  # its fields are read-only, other than through pickle's protocol
                keywords = {name: rebound(given) for name, given in value.keywords.items()}
                fields = (rebound(value.func), tuple(map(rebound, value.args)), keywords, vars(value))
                value.__setstate__(fields)  # type: ignore[attr-defined]
            elif isinstance(value, FunctionType):
                value.__defaults__ = value.__defaults__ and tuple(map(rebound, value.__defaults__))
                for cell in value.__closure__ or ():
                    with contextlib.suppress(ValueError):  # the cell is empty
                        cell.cell_contents = rebound(cell.cell_contents)
        return value

    def rebind_attributes(owner: Any) -> None:
        attributes = getattr(owner, "__dict__", {})
        attributes.update({name: rebound(value) for name, value in attributes.items()})

    rebind_attributes(module)


@cache
def _fast_class(cls: type) -> type:
    if cls in _OURS or issubclass(cls, LSTM | LSTMCell):
        return _OURS.get(cls, cls)

    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (cls,), module.__getstate__()  # pickle cannot find the new class by name

    # Ours comes after the user's class, so its `super().forward` lands on the kernels.
    ours = LSTM if issubclass(cls, nn.LSTM) else LSTMCell
    fast = type(cls.__name__, (cls, ours), {"__reduce_ex__": reduce, "__module__": cls.__module__})
    _STOCK[fast] = cls
    return fast


def _blank(cls: type) -> nn.Module:
    return object.__new__(_fast_class(cls))
