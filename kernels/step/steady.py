"""A launcher for a caller that already knows its tensors' dtypes and device to be the same as last time."""

from typing import Any

from triton.runtime import driver

from prescient_fast.kernels.launch import Launcher


class SteadyLauncher:
    """The kernel's first `pointers` arguments are tensors or None, and the rest unspecialised integers.

    It looks only at alignment, and passes addresses: Triton would ask the CUDA driver about each tensor.
    """

    def __init__(self, general: Launcher, pointers: int) -> None:
        self.general, self.pointers = general, pointers
        self.compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, grid: tuple[int], *arguments: Any) -> None:
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in arguments[: self.pointers]]
        active, numbers, general = driver.active, arguments[self.pointers :], self.general
        device = active.get_current_device()
        key = (device, *[address and address & 15 for address in addresses])
        compiled = self.compiled.get(key)
        if max(numbers) >= 2**31 or (compiled is None and arguments[0].get_device() not in (device, -1)):
            general(grid, *arguments)
        elif compiled is None:
            self.compiled[key] = general.kernel[grid](*arguments, *general.constants, **general.options)
        else:
            compiled.run(
                grid[0], 1, 1, active.get_current_stream(device), compiled.function,
                compiled.packed_metadata, None, None, None, *addresses, *numbers, *general.constants,
            )  # fmt: skip
