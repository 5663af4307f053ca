"""A kernel's first use on a GPU: it must compile and agree with torch, or another path runs."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterable

import torch
from torch import Tensor

from prescient_fast.gpu import INTERPRETER, capturing, describe, only_describing

# Ours beside torch's, and the relative error that rounding may explain.
Check = Callable[[torch.Generator], tuple[Iterable[tuple[Tensor, Tensor]], float]]

verdicts: dict[Hashable, str | None] = {}
_warned: set[Hashable] = set()
_lock = threading.Lock()
_THREAD = "prescient-first-use"


def checking() -> bool:
    return threading.current_thread().name == _THREAD


def can_check(device: torch.device) -> bool:
    """Not within another check, nor while a CUDA graph is captured, when no result can be read."""
    return not (checking() or capturing(device))


def first_use_obstacle(name: str, variant: Hashable, device: torch.device, check: Check) -> str | None:
    """Why the kernel `name` must not run as `variant`, or None. `check` draws only from its generator."""
    gpu = describe(device)
    key = (name, variant, device, gpu)
    if key in verdicts:
        return verdicts[key]
    if gpu == INTERPRETER or only_describing() or not can_check(device):
        return None
    with _lock:
        if key not in verdicts:
            # A new thread has none of the caller's modes: autocast, inference, hooks, compilation.
            faults: list[str | None] = []
            thread = threading.Thread(target=lambda: faults.append(_fault(check, device)), name=_THREAD)
            try:
                thread.start()
            except RuntimeError:  # Python is shutting down
                return None
            thread.join()
            (fault,) = faults
            verdicts[key] = fault and f"the {name} kernel {fault}"
            if fault and (device, gpu) not in _warned:  # one cause usually stops several kernels
                _warned.add((device, gpu))
                advice = "A slower path runs instead; `prescient_fast.explain` says which, for each call."
                warnings.warn(f"prescient-fast: {verdicts[key]}. {advice}", stacklevel=2)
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
        return None  # says nothing about the kernel, and the user's own call may still fit
    except Exception as error:
        return f"cannot run here ({_summary(error)})"
    wrong = [error for error in errors if not error <= tolerance]
    return f"disagrees with torch on this GPU (relative error {wrong[0]:.1e})" if wrong else None


def _summary(error: BaseException) -> str:
    if error.__cause__ is not None:
        return _summary(error.__cause__)
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")] or [""]
    telling = next((line for line in lines if "fatal" in line), lines[-1])
    return f"{type(error).__name__}: {telling[:200]}"


def relative_error(value: Tensor, exact: Tensor) -> float:
    exact = exact.detach().double()
    return ((value.detach().double() - exact).norm() / exact.norm().clamp(min=1e-300)).item()
