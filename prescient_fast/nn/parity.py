"""The accuracy rule: our error against fp64, beside the stock operation's in the same dtype and settings."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode

from prescient_fast.nn.convert import convert
from prescient_fast.nn.cross_entropy import linear_cross_entropy
from prescient_fast.ops.first_use import relative_error
from prescient_fast.ops.precision import autocast_dtype, tf32_in_linear, tf32_in_lstm


class Errors(NamedTuple):
    """Relative L2 errors against fp64."""

    ours: float
    stock: float

    @property
    def passed(self) -> bool:
        return self.ours <= max(2 * self.stock, 1e-6)


def _results(module: nn.Module, input: Any, hx: Any) -> dict[str, Tensor]:
    first, second = module(input, hx)
    if isinstance(module, nn.LSTMCell):
        return {"h": first, "c": second}
    return {
        "output": first.data if isinstance(first, PackedSequence) else first,
        "h": second[0],
        "c": second[1],
    }


def lstm_errors(
    stock: nn.Module,
    input: Any,
    hx: Any = None,
    upstream: float = 1.0,
    results: Callable[[nn.Module, Any, Any], dict[str, Tensor]] = _results,
) -> dict[str, Errors]:
    """For each output and gradient of torch's LSTM or LSTMCell `stock`, and of a converted copy."""

    def run(module: nn.Module, exact: bool) -> dict[str, Tensor]:
        packed = isinstance(input, PackedSequence)
        x, *state = (_leaf(t, exact) for t in (input.data if packed else input, *(hx or ())))
        outputs = results(module, PackedSequence(x, *input[1:]) if packed else x, tuple(state) or None)
        leaves = dict(zip(("input", "h0", "c0"), (x, *state), strict=False)) | dict(module.named_parameters())
        return _with_gradients(outputs, leaves, upstream)

    exact, ours = copy.deepcopy(stock).double(), convert(copy.deepcopy(stock))
    expected = run(exact, True)
    errors = _compare(run(ours, False), run(stock, False), expected)
    x = input.data if isinstance(input, PackedSequence) else input
    if autocast_dtype(x) != torch.float32 or not (
        tf32_in_lstm if isinstance(stock, nn.LSTM) else tf32_in_linear
    )(x):
        return errors
    # cuDNN takes TF32 for some products and not for others, so the yardstick is at least TF32's own error.
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False  # it would hide its products
    try:
        with _OperandsInTF32():
            rounded = run(exact, True)
    finally:
        torch.backends.cudnn.enabled = enabled
    return {
        name: Errors(pair.ours, max(pair.stock, relative_error(rounded[name], expected[name])))
        for name, pair in errors.items()
    }


class _OperandsInTF32(TorchDispatchMode):
    """Rounds the operands of every fp64 matrix product to 11 bits."""

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if operator.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm"):
            rounded = ((t.view(torch.int64) + 2**41 & -(2**42)).view(torch.float64) for t in arguments[-2:])
            arguments = (*arguments[:-2], *rounded)
        return operator(*arguments, **keywords or {})


def loss_errors(
    input: Tensor, linear_weight: Tensor, target: Tensor, upstream: float = 1.0, **settings: Any
) -> dict[str, Errors]:
    """For the loss and gradients of `linear_cross_entropy`, and of `F.cross_entropy(F.linear(...))`."""

    def stock(x: Tensor, matrix: Tensor, target: Tensor, linear_bias: Any = None, **others: Any) -> Tensor:
        return F.cross_entropy(F.linear(x, matrix, linear_bias), target, **others)

    def run(loss: Callable[..., Tensor], exact: bool) -> dict[str, Tensor]:
        leaves, given = {"input": _leaf(input, exact), "weight": _leaf(linear_weight, exact)}, dict(settings)
        if given.get("linear_bias") is not None:
            given["linear_bias"] = leaves["bias"] = _leaf(given["linear_bias"], exact)
        if given.get("weight") is not None and exact:
            given["weight"] = given["weight"].double()
        return _with_gradients(
            {"loss": loss(leaves["input"], leaves["weight"], target, **given)}, leaves, upstream
        )

    return _compare(run(linear_cross_entropy, False), run(stock, False), run(stock, True))


def _leaf(tensor: Tensor, exact: bool) -> Tensor:
    return (tensor.detach().double() if exact else tensor.detach()).requires_grad_()


def _with_gradients(
    outputs: dict[str, Tensor], leaves: dict[str, Tensor], upstream: float
) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    # The same upstream gradients for every run: rounded so that each dtype holds them exactly.
    seeds = [
        (torch.randn(t.shape, generator=generator) * upstream).bfloat16().to(t) for t in outputs.values()
    ]
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    with torch.autocast(seeds[0].device.type, enabled=False):
        gradients = torch.autograd.grad(list(outputs.values()), list(leaves.values()), seeds)
    return outputs | {f"d {name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}


def _compare(
    ours: dict[str, Tensor], stock: dict[str, Tensor], exact: dict[str, Tensor]
) -> dict[str, Errors]:
    for name, value in stock.items():
        if (ours[name].shape, ours[name].dtype) != (value.shape, value.dtype):
            raise AssertionError(
                f"{name} is {ours[name].dtype} {ours[name].shape}, not {value.dtype} {value.shape}"
            )
    return {
        name: Errors(*(relative_error(run[name], exact[name]) for run in (ours, stock))) for name in exact
    }
