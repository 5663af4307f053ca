"""Swaps a model's LSTMs for ours, and back, by changing their class: parameters and hooks stay."""

from collections.abc import Callable
from functools import cache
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
            module.__class__ = new
    return model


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
