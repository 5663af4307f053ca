"""The launches and scratch of one pass over a stack, at the least cost to the host.

The first pass with arguments of some kinds launches through Triton, with tensors, which picks the compiled
kernels. Later ones go straight to those kernels, with plain addresses for their scratch.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from triton import knobs
from triton.runtime import driver

from prescient_fast.kernels.launch import Launcher, kinds_of
from prescient_fast.kernels.layer import Region
from prescient_fast.tapes.recorder import recording

Variants = dict[Hashable, dict[tuple[Launcher, int], Any]]


class Queue:
    def __init__(self, variants: Variants, settings: Hashable, arguments: Sequence[Any]) -> None:
        """`settings` and the kinds of `arguments` must decide which kernels run, as compiled."""
        self.variants, self.key, self.direct, self.layer = variants, None, False, 0
        self.compiled: dict[tuple[Launcher, int], Any] = {}
        if not knobs.runtime.interpret:
            device = driver.active.get_current_device()
            self.stream = driver.active.get_current_stream(device)
            self.key = (device, settings, *kinds_of(arguments))
            if (known := variants.get(self.key)) and recording.recorder is None:
                self.compiled, self.direct = known, True

    def launch(self, launcher: Launcher, x: int, y: int, *arguments: Any) -> None:
        if not self.direct:
            self.compiled[launcher, self.layer] = launcher((x, y), *arguments)
            return
        kernel = self.compiled[launcher, self.layer]
        kernel.run(
            x, y, 1, self.stream, kernel.function, kernel.packed_metadata, None, None, None,
            *arguments, *launcher.constants,
        )  # fmt: skip

    def parts(self, arena: Tensor, regions: Sequence[Region]) -> list[Any]:
        """Each region of `arena` as an argument of a kernel, or None if it is empty."""
        if self.direct:
            base = arena.data_ptr()
            return [base + 4 * first if end > first else None for first, end, _ in regions]
        return [arena[first:end].view(dtype) if end > first else None for first, end, dtype in regions]

    def scratch(self, regions: Sequence[Region], device: torch.device) -> tuple[Tensor, list[Any]]:
        """One allocation, which the caller must hold until its last launch, and its parts."""
        arena = torch.empty(regions[-1][1], dtype=torch.float32, device=device)
        return arena, self.parts(arena, regions)

    def close(self) -> None:
        if self.key is not None and not self.direct:
            self.variants[self.key] = self.compiled
