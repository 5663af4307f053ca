"""The step's kernels, made ready once for a shape."""

import copy
from itertools import accumulate

import torch
import triton.language as tl
from torch import Tensor
from triton.runtime import JITFunction

from prescient_fast.gpu import Gpu
from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.step.backward_gates import step_gates_kernel
from prescient_fast.kernels.step.backward_products import step_products_kernel
from prescient_fast.kernels.step.forward import step_forward_kernel
from prescient_fast.kernels.step.steady import SteadyLauncher
from prescient_fast.kernels.step.tiles import backward_tiles, forward_tile, tiles

_DTYPES = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}
_CELLS = 256


class StepKernels:
    def __init__(
        self, batch: int, inputs: int, hidden: int, dtype: torch.dtype, tf32: bool, gpu: Gpu
    ) -> None:
        self.batch, self.inputs, self.hidden, self.dtype = batch, inputs, hidden, dtype
        tile = forward_tile(batch, inputs, hidden, dtype.itemsize, gpu)
        constants = (inputs, hidden, _DTYPES[dtype], tf32 and tile.rows > 1, *tile[:3])
        self.forward = Launcher(step_forward_kernel, *constants, num_warps=tile.warps)
        self.forward_grid = (tile.programs(batch, hidden),)
        self.gates, self.gates_grid = (
            Launcher(step_gates_kernel, hidden, _CELLS),
            (tiles(batch * hidden, _CELLS),),
        )
        operand, weight = backward_tiles(batch, dtype.itemsize)
        constant_tiles = [tuple(map(tl.constexpr, tile)) for tile in (operand, weight)]  # for Triton 3.6
        self._products = Launcher(step_products_kernel, inputs, hidden, tf32, *constant_tiles)
        self._programs = [
            *(tiles(batch, operand[0]) * tiles(width, operand[1]) for width in (inputs, hidden)),
            *(tiles(4 * hidden, weight[0]) * tiles(width, weight[1]) for width in (inputs, hidden, 1)),
        ]

    def steady(self) -> "StepKernels":
        """A copy for one caller, whose tensors always have the same dtypes and device."""
        own = copy.copy(self)
        if isinstance(step_forward_kernel, JITFunction):  # or it is interpreted
            for name, pointers in [("forward", 13), ("gates", 7), ("_products", 11)]:
                setattr(own, name, SteadyLauncher(getattr(self, name), pointers))
        return own

    def products(
        self, given: tuple[Tensor | None, ...], gradients: list[Tensor | None], x_stride: int
    ) -> None:
        """Fills those of the six `gradients` that are not None. See `step_products_kernel`."""
        counts = [
            0 if gradient is None else n for gradient, n in zip(gradients, self._programs, strict=False)
        ]
        *starts, total = accumulate(counts)
        if total:
            self._products((total,), *given, *gradients, self.batch, x_stride, *starts)
