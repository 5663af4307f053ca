"""Says which kernel a call would run, and why no faster one."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from prescient_fast.nn.cell import LSTMCell
from prescient_fast.nn.cross_entropy import can_fuse, linear_cross_entropy
from prescient_fast.nn.lstm import LSTM
from prescient_fast.nn.routing import Route
from prescient_fast.ops import head
from prescient_fast.ops.lstm_passes import plan_for, uses_tf32
from prescient_fast.ops.precision import autocast_dtype


def explain(module: Any, *inputs: Any) -> str:
    """The path that `module(*inputs)` would take, and the reason, as "path: reason".

    `module` is an LSTM, an LSTMCell or `linear_cross_entropy`, and then nothing is run. Any other module is
    run once, without gradients and in eval mode, and gets a line for each LSTM and cell that it calls.
    """
    if module is linear_cross_entropy:
        return _explain_head(*inputs)
    if isinstance(module, LSTM | LSTMCell):
        x = inputs[0].data if isinstance(inputs[0], PackedSequence) else inputs[0]
        return _explain_route(module.route(*inputs), x)
    if isinstance(module, nn.LSTM | nn.LSTMCell):
        return "torch: this is torch's own module; `prescient_fast.convert` swaps it"
    return _explain_model(module, inputs)


def _explain_route(route: Route, x: Tensor) -> str:
    if route.obstacle is not None:
        return f"torch: {route.obstacle}"
    from prescient_fast.kernels.tiles import HopperTile, describe, hopper_obstacle

    x = x.new_empty(route.shape.steps * route.shape.batch, 0, dtype=route.dtype)
    tile, sequences = plan_for(x, route.shape.batch, route.shape.hidden)
    precision = "TF32" if uses_tf32(x, route.shape.batch, route.shape.hidden) else route.dtype
    how = f"{precision}, tiles of {tile.hidden // tile.programs} units by {tile.rows} sequences"
    if route.shape.batch > sequences:
        how += f", {sequences} sequences a launch"
    if isinstance(tile, HopperTile):
        return f"hopper: {how}"
    if tile.stepwise:
        return f"portable: {how}; one launch a step, as its programs cannot all be resident"
    return f"portable: {how}; {hopper_obstacle(tile.hidden, x.itemsize, describe(x.device))}"


def _explain_head(input: Tensor, linear_weight: Tensor, target: Tensor) -> str:
    if not can_fuse(input, linear_weight, None, target):
        return "torch: only plain tensors with one word id for each row are fused"
    if obstacle := head.size_obstacle(target.numel(), linear_weight):
        return f"torch: {obstacle}"
    obstacle = head.kernel_obstacle(input, linear_weight)
    return f"torch, in chunks: {obstacle}" if obstacle else f"fused head: {autocast_dtype(input)}"


def _explain_model(model: nn.Module, inputs: tuple[Any, ...]) -> str:
    lines: dict[str, None] = {}
    names = {
        module: name for name, module in model.named_modules() if isinstance(module, nn.LSTM | nn.LSTMCell)
    }

    def record(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = dict(zip(("input", "hx"), args, strict=False)) | kwargs
        lines[f"{names[module]}: {explain(module, given.get('input'), given.get('hx'))}"] = None

    modes = {module: module.training for module in model.modules()}
    hooks = [module.register_forward_pre_hook(record, with_kwargs=True) for module in names]
    try:
        with torch.no_grad():
            model.eval()(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    return "\n".join(lines) or "torch: the model calls no LSTM or LSTMCell module"
