"""The kernels and the scratch of a layer's backward pass, which depend on its shape alone."""

from functools import lru_cache
from typing import NamedTuple

import torch

from prescient_fast.gpu import cdiv
from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.layer import (
    Layer,
    Region,
    regions,
)
from prescient_fast.kernels.layer_forward import ForwardPass
from prescient_fast.kernels.recurrence import Recurrence
from prescient_fast.kernels.staging import narrow
from prescient_fast.kernels.staging.backward import stage_backward, transposed_blocks
from prescient_fast.kernels.staging.blocks import weight_blocks
from prescient_fast.kernels.staging.finish import finish
from prescient_fast.kernels.tile_rule import Pass

_NARROWING_PROGRAMS = 1024  # several for each multiprocessor
_FP32, _INT32 = torch.float32, torch.int32


class Layouts(NamedTuple):
    grid: tuple[int, int]  # of `narrow`; it has no rows in half precision, which needs no such pass
    lasting: list[Region]  # the state's gradient, the tops and the bias's sums
    passing: list[Region]  # the walk's scratch, which is freed before the products


class BackwardPass:
    def __init__(self, forward: ForwardPass, chosen: Pass) -> None:
        self.columns = columns = forward.columns
        self.dtype, self.half, self.scaled = forward.dtype, forward.half, forward.scaled
        self.saved_layout, self.layouts = forward.layout, lru_cache(64)(self._layouts)
        self.recurrence = Recurrence(chosen, Layer(columns.hidden, columns.directions, True), backward=True)
        self.stage = {run: Launcher(stage_backward, columns, run) for run in (1, 2, 4, 8)}
        self.narrow, self.finish = Launcher(narrow.narrow, columns), Launcher(finish, columns)
        self.transposed_blocks, self.weight_blocks = transposed_blocks(columns), weight_blocks(columns)

    def _layouts(self, rows: int, batch: int, words: int, rescales: bool, cells: bool) -> Layouts:
        c, pitch = self.columns, self.columns.directions * self.columns.width
        across = cdiv(c.gates + rescales * c.total, narrow.COLUMNS.value)
        down = min(cdiv(rows, narrow.ROWS.value), cdiv(_NARROWING_PROGRAMS, across), 256)
        down = down if self.dtype == _FP32 else 0
        lasting = regions(
            (2 * batch * pitch, _FP32), (self.scaled * (1 + rows) * 4, _INT32), (down * c.gates, _FP32)
        )
        passing = regions(
            (c.gates * c.width, self.half),
            (rows * pitch, self.dtype),
            (cells * rows * pitch, _FP32),
            (self.scaled * rows * c.gates, _FP32),
            (words, _INT32),
        )
        return Layouts((across, down), lasting, passing)
