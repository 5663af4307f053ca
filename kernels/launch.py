"""Launching a compiled kernel itself. `kernel[grid]` would bind and hash its arguments every time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from triton.runtime import JITFunction, driver

from prescient_fast.tapes.recorder import recording

_TENSORS = (Tensor, torch.nn.Parameter)


class Launcher:
    """One kernel with its options and its `constants`, which are its last arguments and all its constexprs.

    Make it once for a shape and keep it. It launches on the device of its first argument.
    """

    def __init__(self, kernel: Any, *constants: Any, **options: Any) -> None:
        self.kernel, self.constants, self.options = kernel, constants, options
        self.compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, grid: tuple[int, ...], *arguments: Any) -> Any:
        """Returns the compiled kernel."""
        if recording.recorder is not None:
            return recording.recorder.launch(self, grid, arguments)
        if not isinstance(self.kernel, JITFunction):  # it is interpreted
            self.kernel[grid](*arguments, *self.constants, **self.options)
            return None
        active, first = driver.active, arguments[0]
        device, wanted = active.get_current_device(), getattr(first, "base", first).get_device()
        if wanted not in (device, -1):
            with torch.cuda.device(wanted):
                return self(grid, *arguments)
        key = (device, *kinds_of(arguments))
        if (compiled := self.compiled.get(key)) is None:
            self.compiled[key] = self.kernel[grid](*arguments, *self.constants, **self.options)
            return self.compiled[key]
        compiled.run(
            *(*grid, 1, 1)[:3], active.get_current_stream(device), compiled.function,
            compiled.packed_metadata, None, None, None, *arguments, *self.constants,
        )  # fmt: skip
        return compiled

    @staticmethod
    def current_stream() -> int:
        return driver.active.get_current_stream(driver.active.get_current_device())


def kinds_of(arguments: Sequence[Any]) -> list[Any]:
    """All that Triton may specialise a kernel on."""
    return [
        (a.dtype, a.data_ptr() & 15 == 0) if (kind := type(a)) in _TENSORS
        else (a == 1) + 2 * (a & 15 == 0) + 4 * (-(2**31) <= a < 2**31) if kind is int
        else kind if a is None or kind is float
        else _rare_kind(a)
        for a in arguments
    ]  # fmt: skip


def _rare_kind(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(kinds_of(argument))
    if isinstance(argument, Tensor):
        return argument.dtype, argument.data_ptr() & 15 == 0
    if hasattr(argument, "block_shape"):  # a descriptor for the copy engine
        return argument.base.dtype, *argument.block_shape
    return type(argument), argument
