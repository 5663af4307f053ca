"""The accuracy rule: our error against fp64, beside the stock operation's in the same dtype and settings."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from prescient_fast.nn.convert import convert
from prescient_fast.nn.cross_entropy import linear_cross_entropy


class Errors(NamedTuple):
    """Relative L2 errors against fp64."""

    ours: float
    stock: float

    @property
    def passed(self) -> bool:
        return self.ours <= max(2 * self.stock, 1e-6)


def relative_error(value: Tensor, exact: Tensor) -> float:
    exact = exact.detach()
    return ((value.detach().double() - exact).norm() / exact.norm().clamp(min=1e-300)).item()


def lstm_errors(stock: nn.Module, input: Any, hx: Any = None, upstream: float = 1.0) -> dict[str, Errors]:
    """For each output and gradient of torch's LSTM or LSTMCell `stock`, and of a converted copy."""

    def run(module: nn.Module, exact: bool) -> dict[str, Tensor]:
        packed = isinstance(input, PackedSequence)
        x, *state = (_leaf(t, exact) for t in (input.data if packed else input, *(hx or ())))
        result = module(PackedSequence(x, *input[1:]) if packed else x, tuple(state) or None)
        if isinstance(module, nn.LSTM):
            outputs = {
                "output": result[0].data if packed else result[0],
                "h": result[1][0],
                "c": result[1][1],
            }
        else:
            outputs = {"h": result[0], "c": result[1]}
        leaves = dict(zip(("input", "h0", "c0"), (x, *state), strict=False)) | dict(module.named_parameters())
        return _with_gradients(outputs, leaves, upstream)

    exact, ours = copy.deepcopy(stock).double(), convert(copy.deepcopy(stock))
    return _compare(run(ours, False), run(stock, False), run(exact, True))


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
