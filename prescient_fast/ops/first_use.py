"""A kernel's first use on a GPU: it must compile and agree with torch, or another path runs."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from prescient_fast.gpu import INTERPRETER, describe, only_describing

# Ours beside torch's, and the relative error that rounding may explain.
Check = Callable[[torch.Generator], tuple[Iterable[tuple[Tensor, Tensor]], float]]

verdicts: dict[Hashable, str | None] = {}
_warned: set[Hashable] = set()
_lock = threading.Lock()
_THREAD = "prescient-first-use"


def checking() -> bool:
    return threading.current_thread().name.startswith(_THREAD)


def first_use_obstacle(name: str, variant: Hashable, device: torch.device, check: Check) -> str | None:
    """Why the kernel `name` must not run as `variant`, or None. `check` draws only from its generator."""
    gpu = describe(device)
    key = (name, variant, device, gpu)
    if key in verdicts:
        return verdicts[key]
    capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    if capturing or gpu == INTERPRETER or only_describing() or checking():
        return None
    with _lock:
        if key not in verdicts:
            # A new thread has none of the caller's modes: autocast, inference, hooks, compilation.
            with ThreadPoolExecutor(1, _THREAD) as thread:
                fault = thread.submit(_fault, check, device).result()
            verdicts[key] = fault and f"the {name} kernel {fault}"
            if fault and (cause := fault if fault.startswith("cannot") else name) not in _warned:
                _warned.add(cause)
                warnings.warn(f"prescient-fast: {verdicts[key]}; a slower path runs instead", stacklevel=2)
    return verdicts[key]


def _fault(check: Check, device: torch.device) -> str | None:
    try:
        with (
            torch.cuda.device(device if device.type == "cuda" else -1),
            torch.autograd.set_multithreading_enabled(False),
        ):
            pairs, tolerance = check(torch.Generator(device).manual_seed(0))
            errors = [relative_error(ours, expected) for ours, expected in pairs]
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernel
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        return f"cannot run here ({type(error).__name__}: {lines[-1][:200] if lines else ''})"
    wrong = [error for error in errors if not error <= tolerance]
    return f"disagrees with torch on this GPU (relative error {wrong[0]:.1e})" if wrong else None


def relative_error(value: Tensor, exact: Tensor) -> float:
    exact = exact.detach().double()
    return ((value.detach().double() - exact).norm() / exact.norm().clamp(min=1e-300)).item()
