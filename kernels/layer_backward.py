"""A layer's backward pass: stage, walk back through time, two products, finish."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv
from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.launch_queue import Queue
from prescient_fast.kernels.layer import (
    Backward,
    Layer,
    Masks,
    Saved,
    Timeline,
    product,
    regions,
    strides_of,
)
from prescient_fast.kernels.layer_forward import ForwardPass
from prescient_fast.kernels.recurrence import Recurrence
from prescient_fast.kernels.staging import narrow
from prescient_fast.kernels.staging.backward import stage_backward, transposed_blocks
from prescient_fast.kernels.staging.blocks import weight_blocks
from prescient_fast.kernels.staging.finish import finish
from prescient_fast.kernels.tile_rule import Pass

_NARROWING_PROGRAMS = 1024  # several for each multiprocessor
_WORTH_HALVING = 2**22  # weights
_FP32, _INT32 = torch.float32, torch.int32


class Upstream(NamedTuple):
    output: Tensor | None  # with any strides
    cells: Tensor | None
    last_h: Tensor | None  # the whole stack's
    last_c: Tensor | None


class Wanted(NamedTuple):
    x: tuple[tuple[int, ...], torch.dtype] | None  # its shape and dtype
    state: tuple[Any, Any]  # the whole stack's gradients, to write into; or two None
    parameters: list[Any] | None  # eight to take shapes and dtypes from


class BackwardPass:
    """All that depends on the layer's shape alone, worked out once."""

    def __init__(self, forward: ForwardPass, chosen: Pass) -> None:
        self.columns = columns = forward.columns
        self.dtype, self.half, self.scaled = forward.dtype, forward.half, forward.scaled
        self.saved_layout, self.layouts = forward.layout, lru_cache(64)(self._layouts)
        self.recurrence = Recurrence(chosen, Layer(columns.hidden, columns.directions, True), backward=True)
        self.stage = {run: Launcher(stage_backward, columns, run) for run in (1, 2, 4, 8)}
        self.narrow, self.finish = Launcher(narrow.narrow, columns), Launcher(finish, columns)
        self.transposed_blocks, self.weight_blocks = transposed_blocks(columns), weight_blocks(columns)

    def __call__(
        self, queue: Queue, saved: Saved, resets: bool, upstream: Upstream, timeline: Timeline, masks: Masks,
        wanted: Wanted,
    ) -> tuple[Tensor | None, list[Any]]:  # fmt: skip
        """The gradients of x and of the eight parameters."""
        c, scaled, device = self.columns, self.scaled, saved.gates.device
        rows, batch, rescales = saved.gates.shape[0], timeline.batch, scaled and wanted.parameters is not None
        across, down, lasting, passing = self.layouts(rows, batch, rescales, upstream.cells is not None)
        forward = queue.parts(saved.arena, self.saved_layout(rows, batch, resets))
        _held, (d_state, tops, sums) = queue.scratch(lasting, device)
        halves = torch.empty(rows, c.gates, dtype=self.half, device=device)
        walked, scratch = queue.scratch(passing, device)
        d_gates = self._walk(queue, saved.gates, forward, upstream, timeline, scratch, halves, tops, d_state)
        rescaled, scales = torch.empty_like(saved.operands) if rescales else None, forward[2]
        if down:
            queue.launch(
                self.narrow, across, down, d_gates, halves, sums, saved.operands, rescaled, scales, tops, rows
            )
        del walked, scratch, d_gates

        of_weights = of_x = None
        if wanted.parameters is not None:
            operands = saved.operands if rescaled is None else rescaled
            of_weights = self._weight_product(halves, operands, wanted.parameters[0].dtype)
            del operands
        if wanted.x is not None:
            of_x = product(halves, saved.input_weights, self.dtype)
        del halves, rescaled

        blocks = (wanted.state[0] is not None) * cdiv(batch * c.directions, c.block_rows)
        dx = unfinished = None
        gradients: list[Any] = [None] * 8
        if wanted.parameters is not None:
            gradients = [None if p is None else torch.empty_like(p) for p in wanted.parameters]
            blocks += self.weight_blocks
        if wanted.x is not None and of_x is not None:
            if not scaled and masks.inputs is None and (c.terms, self.dtype) == (c.inputs, wanted.x[1]):
                dx = of_x.view(wanted.x[0])
            else:
                dx = unfinished = torch.empty(wanted.x[0], dtype=wanted.x[1], device=device)
                blocks += cdiv(rows, c.block_rows)
        if blocks:
            queue.launch(
                self.finish, blocks, 1, d_state, of_x, of_weights, sums, down, scales, tops, *masks,
                unfinished, *wanted.state, *gradients, timeline.order, batch, rows, queue.layer,
            )  # fmt: skip
        return dx, gradients

    def _layouts(self, rows: int, batch: int, rescales: bool, cells: bool) -> tuple[Any, ...]:
        """`narrow`'s grid, the scratch that lasts to the end, and that which is freed before the products."""
        c, pitch = self.columns, self.columns.directions * self.columns.width
        across = cdiv(c.gates + rescales * c.total, narrow.COLUMNS.value)
        down = min(cdiv(rows, narrow.ROWS.value), cdiv(_NARROWING_PROGRAMS, across), 256)
        down = down if self.dtype == _FP32 else 0  # half precision needs no such pass
        lasting = regions(
            (2 * batch * pitch, _FP32), (self.scaled * (1 + rows) * 4, _INT32), (down * c.gates, _FP32)
        )
        passing = regions(
            (c.gates * c.width, self.half),
            (rows * pitch, self.dtype),
            (cells * rows * pitch, _FP32),
            (self.scaled * rows * c.gates, _FP32),
            (self.recurrence.scratch_words(batch), _INT32),
        )
        return across, down, lasting, passing

    def _walk(
        self, queue: Queue, gates: Tensor, forward: list[Any], upstream: Upstream, timeline: Timeline,
        scratch: list[Any], halves: Tensor, tops: Any, d_state: Any,
    ) -> Any:  # fmt: skip
        """Returns the gate gradients."""
        c, (weights, _, scales, cs, marks, _), (table, _, steps, batch) = self.columns, forward, timeline
        rows, words = gates.shape[0], self.recurrence.scratch_words(batch)
        transposed, dy, d_cells, d_gates, exchange = scratch
        run, *strides = (1, 0, 0, 1) if upstream.output is None else strides_of(upstream.output, c.hidden)
        queue.launch(
            self.stage[run], self.transposed_blocks + cdiv(rows, c.block_rows), 1,
            transposed, dy, d_cells, tops, d_state, exchange, words, weights, cs,
            upstream.output, *strides, *upstream[1:], *timeline, rows, queue.layer,
        )  # fmt: skip
        d_gates = d_gates if self.scaled else halves
        tensors = Backward(gates, transposed, cs, scales, dy, d_cells, d_gates, halves, tops, d_state)
        self.recurrence(queue, halves, steps, batch, *tensors, exchange, marks, table, steps, batch)
        return d_gates

    def _weight_product(self, halves: Tensor, operands: Tensor, dtype: torch.dtype) -> Tensor:
        """Each direction's gate gradients times its own columns of the operands."""
        c, rows = self.columns, halves.shape[0]
        if dtype != self.dtype or c.gates * c.total < _WORTH_HALVING:
            dtype = torch.float32  # cuBLAS splits a small result's sum, and may add the parts in its dtype
        if c.directions == 1:
            return product(halves.t(), operands, dtype)
        gates = halves.as_strided((2, 4 * c.width, rows), (4 * c.width, 1, c.gates))
        return product(gates, operands.as_strided((2, rows, c.total - c.width), (c.width, c.total, 1)), dtype)
