"""Whether a kernel may run on a device, given the hardware and `PRESCIENT_BACKEND`."""

import importlib.util
import os

import torch
from torch import Tensor, nn

from prescient_fast.errors import UserError
from prescient_fast.gpu import INTERPRETER, describe, on_gpu, only_describing

_HAS_TRITON = importlib.util.find_spec("triton") is not None
# Asking `os.environ` for a name that is not set raises two exceptions, which a small call would feel.
_ENVIRONMENT, _VARIABLE = vars(os.environ)["_data"], os.environ.encodekey("PRESCIENT_BACKEND")
_MAKE_FX = torch._C._TorchDispatchModeKey.PROXY
_PLAIN = (Tensor, nn.Parameter)
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
INTERPRETED_DTYPES: tuple[torch.dtype, ...] = (torch.float32, torch.float16)


def requested_backend() -> str:
    """`triton`, `torch`, or `auto` when the user leaves the choice to us."""
    if _VARIABLE not in _ENVIRONMENT:
        return "auto"
    backend = os.environ["PRESCIENT_BACKEND"] or "auto"
    if backend not in ("auto", "triton", "torch"):
        raise UserError(f"PRESCIENT_BACKEND must be triton or torch, not {backend!r}")
    return backend


def kernels_are_possible(x: Tensor) -> bool:
    """A first test, cheap enough for the smallest call on a CPU."""
    return on_gpu(x) or _VARIABLE in _ENVIRONMENT


def device_obstacle(device: torch.device) -> str | None:
    """Why no kernel can run on `device`, or None if they can."""
    if requested_backend() == "torch":
        return "PRESCIENT_BACKEND is torch"
    gpu = describe(device)
    if gpu is None and device.type != "cuda":
        return f"the tensors are on the {device.type} device"
    if gpu is None or (gpu.capability < 80 and gpu != INTERPRETER):
        return "the kernels need an NVIDIA GPU of compute capability 8.0 or later"
    if not _HAS_TRITON and not only_describing():
        return "Triton is not installed"
    return None


def dtype_obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    if dtype not in _DTYPES:
        return f"no kernel takes {dtype}"
    if dtype not in INTERPRETED_DTYPES and describe(device) == INTERPRETER:
        return f"Triton's interpreter computes wrongly in {dtype}"
    return None


def use_kernel(obstacle: str | None) -> bool:
    """True if nothing is in the way. Refuses to fall back where the user has forced the kernels."""
    if obstacle is not None and requested_backend() == "triton":
        raise UserError(f"PRESCIENT_BACKEND is triton, but no kernel applies: {obstacle}")
    return obstacle is None


def unless_forced(reason: str) -> str | None:
    """An obstacle that is only a matter of speed, which `PRESCIENT_BACKEND=triton` overrules."""
    return None if requested_backend() == "triton" else reason


def recording_a_graph() -> bool:
    """Whether a trace or an export is under way. Its graph must hold torch's own operations."""
    # In torch 2.11, `is_exporting()` is also true under `torch.compile`.
    if torch.jit.is_tracing() or torch.compiler._is_exporting_flag:
        return True
    return not torch.compiler.is_compiling() and torch._C._get_dispatch_mode(_MAKE_FX) is not None


def transform_obstacle(*tensors: Tensor | None) -> str | None:
    """Why these tensors need torch's own operations, on any device."""
    if torch.compiler.is_compiling():
        return None
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "a torch.func transform or forward-mode autograd is active"
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN or tensor.is_neg()):
            return "a tensor is of a subclass, or lazily negated"
    return None
