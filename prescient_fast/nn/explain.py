"""Says which kernel a call would run, and why no faster one."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from prescient_fast.errors import UserError
from prescient_fast.gpu import KNOWN, Gpu, pretending
from prescient_fast.nn.cell import LSTMCell
from prescient_fast.nn.cross_entropy import can_fuse, linear_cross_entropy
from prescient_fast.nn.lstm import LSTM
from prescient_fast.nn.routing import listeners
from prescient_fast.ops import head

_STOCK = "torch: this is torch's own module; `prescient_fast.convert` swaps it"


def explain(module: Any, *inputs: Any, gpu: str | None = None, **keywords: Any) -> str:
    """The path that `module(*inputs, **keywords)` would take, and the reason, as "path: reason".

    `module` is an LSTM, an LSTMCell or `linear_cross_entropy`, and then it is not run. Any other module is
    run once, without gradients and in eval mode, and gets a line for each LSTM and cell that it calls.
    `gpu` names a GPU, such as "H100", to answer for in place of the tensors' device.
    """
    described = None if gpu is None else _named(gpu)
    if module is linear_cross_entropy:
        with _on(described):
            return _explain_head(*inputs)
    if isinstance(module, LSTM | LSTMCell) and "forward" not in vars(module):  # else something wraps it
        with _on(described):
            return module.explain(*inputs, **keywords)
    if isinstance(module, nn.LSTM | nn.LSTMCell) and not isinstance(module, LSTM | LSTMCell):
        return _STOCK
    return _explain_model(module, inputs, keywords, described)


def _on(gpu: Gpu | None) -> AbstractContextManager[None]:
    return nullcontext() if gpu is None else pretending(gpu, runs=False)


def _named(gpu: str) -> Gpu:
    for name, description in KNOWN.items():
        if name.replace(" ", "") in gpu.upper().replace("RTX ", "RTX").replace("-", " ").split():
            return description
    raise UserError(f"gpu must be one of {', '.join(KNOWN)}, not {gpu!r}")


def _explain_head(input: torch.Tensor, linear_weight: torch.Tensor, target: torch.Tensor) -> str:
    if not can_fuse(input, linear_weight, None, target):
        return "torch: only plain tensors with one word id for each row are fused"
    return head.explain_head(input, linear_weight, target)


def _explain_model(
    model: nn.Module, inputs: tuple[Any, ...], keywords: dict[str, Any], gpu: Gpu | None
) -> str:
    lines: dict[str, None] = {}
    names: dict[nn.Module, str] = {
        module: name for name, module in model.named_modules() if isinstance(module, nn.LSTM | nn.LSTMCell)
    }

    def note(module: nn.Module, answer: str) -> None:
        lines[f"{names[module]}: {answer}" if names[module] else answer] = None

    def listen(module: Any, *given: Any, **named: Any) -> None:
        """Called from inside `forward`, where offloaded weights have been loaded."""
        if module in names:
            with _on(gpu):
                note(module, module.explain(*given, **named))

    modes = {module: module.training for module in model.modules()}
    stock = [module for module in names if not isinstance(module, LSTM | LSTMCell)]
    hooks = [module.register_forward_pre_hook(lambda called, _: note(called, _STOCK)) for module in stock]
    listeners.append(listen)
    try:
        with torch.no_grad():
            model.eval()(*inputs, **keywords)
    finally:
        listeners.remove(listen)
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    return "\n".join(lines) or "torch: the model calls no LSTM or LSTMCell module"
