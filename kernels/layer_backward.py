"""A layer's backward pass: stage, walk back through time, two products, finish."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.layer import Backward, Columns, Layer, Masks, Saved, Timeline, product, strides_of
from prescient_fast.kernels.recurrence import Recurrence
from prescient_fast.kernels.staging import narrow
from prescient_fast.kernels.staging.backward import stage_backward, transposed_blocks
from prescient_fast.kernels.staging.blocks import weight_blocks
from prescient_fast.kernels.staging.finish import finish
from prescient_fast.kernels.tile_rule import Pass

_NARROWING_PROGRAMS = 1024  # several for each multiprocessor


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

    def __init__(self, columns: Columns, chosen: Pass, dtype: torch.dtype, scaled: bool) -> None:
        self.columns, self.dtype, self.scaled = columns, dtype, scaled
        self.recurrence = Recurrence(chosen, Layer(columns.hidden, columns.directions, True), backward=True)
        self.stage = {run: Launcher(stage_backward, columns, run) for run in (1, 2, 4, 8)}
        self.narrow, self.finish = Launcher(narrow.narrow, columns), Launcher(finish, columns)
        self.transposed_blocks, self.weight_blocks = transposed_blocks(columns), weight_blocks(columns)

    def __call__(
        self, saved: Saved, upstream: Upstream, timeline: Timeline, masks: Masks, layer: int, wanted: Wanted
    ) -> tuple[Tensor | None, list[Any]]:
        """The gradients of x and of the eight parameters."""
        c, rows, batch = self.columns, saved.gates.shape[0], timeline.batch
        d_gates, halves, tops, d_state = self._walk(saved, upstream, timeline, layer)
        operands, sums = saved.operands, None
        if self.dtype == torch.float32:
            operands, sums = self._narrow(saved, d_gates, halves, tops, wanted.parameters is not None)
        del d_gates

        of_weights = of_x = None
        if wanted.parameters is not None:
            of_weights = self._weight_product(halves, operands, wanted.parameters[0].dtype)
        if wanted.x is not None:
            of_x = product(halves, saved.input_weights, self.dtype)
        del halves, operands

        blocks = (wanted.state[0] is not None) * -(-batch * c.directions // c.block_rows)
        dx = unfinished = None
        gradients: list[Any] = [None] * 8
        if wanted.parameters is not None:
            gradients = [None if p is None else torch.empty_like(p) for p in wanted.parameters]
            blocks += self.weight_blocks
        if wanted.x is not None and of_x is not None:
            if not self.scaled and masks.inputs is None and (c.terms, self.dtype) == (c.inputs, wanted.x[1]):
                dx = of_x.view(wanted.x[0])
            else:
                dx = unfinished = torch.empty(wanted.x[0], dtype=wanted.x[1], device=of_x.device)
                blocks += -(-rows // c.block_rows)
        if blocks:
            self.finish(
                (blocks,), d_state, of_x, of_weights, sums, 0 if sums is None else sums.shape[0],
                saved.scales, tops, *masks, unfinished, *wanted.state, *gradients,
                timeline.order, batch, rows, layer,
            )  # fmt: skip
        return dx, gradients

    def _walk(
        self, saved: Saved, upstream: Upstream, timeline: Timeline, layer: int
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        c, device, half, empty = self.columns, saved.gates.device, saved.weights.dtype, torch.empty
        rows, pitch, (table, _, steps, batch) = saved.gates.shape[0], c.directions * c.width, timeline
        transposed = empty(pitch, 4 * c.width, dtype=half, device=device)
        dy = empty(rows, pitch, dtype=self.dtype, device=device)
        d_cells = None if upstream.cells is None else empty(rows, pitch, dtype=torch.float32, device=device)
        d_state = empty(2 * batch, pitch, dtype=torch.float32, device=device)
        d_gates = halves = empty(rows, c.gates, dtype=self.dtype, device=device)
        words, tops = self.recurrence.scratch_words(batch), None
        scratch = empty(words, dtype=torch.int32, device=device) if words else None
        if self.scaled:
            tops = empty(1 + rows, 4, dtype=torch.int32, device=device)
            halves = empty(rows, c.gates, dtype=half, device=device)

        run, *strides = (1, 0, 0, 1) if upstream.output is None else strides_of(upstream.output, c.hidden)
        self.stage[run](
            (self.transposed_blocks - -rows // c.block_rows,),
            transposed, dy, d_cells, tops, d_state, scratch, words, saved.weights, saved.cs,
            upstream.output, *strides, *upstream[1:], *timeline, rows, layer,
        )  # fmt: skip
        tensors = Backward(
            saved.gates, transposed, saved.cs, saved.scales, dy, d_cells, d_gates, halves, tops, d_state
        )
        self.recurrence(halves, steps, batch, *tensors, scratch, saved.resets, table, steps, batch)
        return d_gates, halves, tops, d_state

    def _narrow(
        self, saved: Saved, d_gates: Tensor, halves: Tensor, tops: Tensor | None, for_weights: bool
    ) -> tuple[Tensor, Tensor]:
        """The operands for the weights' product, and the shares of the bias's gradient."""
        c, rows = self.columns, d_gates.shape[0]
        rescaled = torch.empty_like(saved.operands) if self.scaled and for_weights else None
        across = -(-(c.gates + (rescaled is not None) * c.total) // narrow.COLUMNS.value)
        down = min(-(-rows // narrow.ROWS.value), -(-_NARROWING_PROGRAMS // across), 256)
        sums = torch.empty(down, c.gates, dtype=torch.float32, device=d_gates.device)
        self.narrow((across, down), d_gates, halves, sums, saved.operands, rescaled, saved.scales, tops, rows)
        return saved.operands if rescaled is None else rescaled, sums

    def _weight_product(self, halves: Tensor, operands: Tensor, dtype: torch.dtype) -> Tensor:
        """Each direction's gate gradients times its own columns of the operands."""
        c, rows = self.columns, halves.shape[0]
        dtype = dtype if dtype == self.dtype else torch.float32
        if c.directions == 1:
            return product(halves.t(), operands, dtype)
        gates = halves.as_strided((2, 4 * c.width, rows), (4 * c.width, 1, c.gates))
        return product(gates, operands.as_strided((2, rows, c.total - c.width), (c.width, c.total, 1)), dtype)
