"""A layer's backward pass: stage, walk back through time, two products, finish."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv
from prescient_fast.kernels.backward_pass import BackwardPass
from prescient_fast.kernels.launch_queue import Queue
from prescient_fast.kernels.layer import (
    Backward,
    Masks,
    Saved,
    Staged,
    Timeline,
    product,
    strides_of,
)
from prescient_fast.kernels.overlap import Overlap

_WORTH_HALVING = 2**22  # weights
_NONE: list[Any] = [None] * 8


class Upstream(NamedTuple):
    output: Tensor | None  # with any strides
    cells: Tensor | None
    last_h: Tensor | None  # the whole stack's
    last_c: Tensor | None


class LayerBackward:
    """Making one stages the layer. It then walks, alone or in a wavefront, and gives its `gradients`."""

    def __init__(
        self, of: BackwardPass, queue: Queue, saved: Saved, resets: bool, upstream: Upstream,
        timeline: Timeline, masks: Masks, trained: bool,
    ) -> None:  # fmt: skip
        c, device, rows, (_, _, steps, batch) = of.columns, saved.gates.device, saved.gates.shape[0], timeline
        self.of, self.saved, self.timeline, self.masks, self.layer = of, saved, timeline, masks, queue.layer
        self.rows, self.rescales = rows, of.scaled and trained
        words = of.recurrence.scratch_words(steps, batch)
        self.layouts = of.layouts(rows, batch, words, self.rescales, upstream.cells is not None)
        self.saved_layout = of.saved_layout(rows, batch, resets)
        weights, _, scales, cs, marks, _ = queue.parts(saved.arena, self.saved_layout)
        self.arena, (d_state, tops, sums) = queue.scratch(self.layouts.lasting, device)
        self.parts, self.operands = (d_state, sums, scales, tops), saved.operands
        # A wavefront's layers all walk before any is narrowed, and only Hopper and Portable write `halves`.
        self.halves: Any = None if of.scaled and of.recurrence.chosen.feeders else self._new_halves()
        held, (transposed, dy, d_cells, d_gates, exchange) = queue.scratch(self.layouts.passing, device)
        run, *strides = (1, 0, 0, 1) if upstream.output is None else strides_of(upstream.output, c.hidden)
        queue.launch(
            of.stage[run], of.transposed_blocks + cdiv(rows, c.block_rows), 1,
            transposed, dy, d_cells, tops, d_state, exchange, words, weights, cs,
            upstream.output, *strides, *upstream[1:], *timeline, rows, queue.layer,
        )  # fmt: skip
        d_gates = d_gates if of.scaled else self.halves
        tensors = Backward(
            saved.gates, transposed, cs, scales, dy, d_cells, d_gates, self.halves, tops, d_state
        )
        self.staged = Staged(tensors, exchange, marks, saved.input_weights, held)

    def walk(self, queue: Queue) -> None:
        (table, _, steps, batch), (tensors, exchange, marks, *_) = self.timeline, self.staged
        self.of.recurrence(queue, self.halves, steps, batch, *tensors, exchange, marks, table, steps, batch)

    def gradients(
        self, queue: Queue, like_x: Any, state: tuple[Any, Any], parameters: list[Any] | None,
        later: Overlap | None,
    ) -> tuple[Tensor | None, list[Any]]:  # fmt: skip
        """Those of x and of the eight parameters, of which the latter may be left for `later`.

        `like_x` is a shape and a dtype, and `state` the whole stack's gradients, to write into. None is
        what is not wanted. Each tensor is freed as soon as it has been used, which sets the peak of memory.
        """
        self._narrow(queue)
        now = parameters is None or later is None
        of_weights = self._weight_product(parameters[0].dtype) if now and parameters else None
        if now:
            del self.operands
        of_x = like_x and product(self.halves, self.saved.input_weights, self.of.dtype)
        if now:
            del self.halves
        found = [None if p is None else torch.empty_like(p) for p in parameters or _NONE]
        if later is not None and not now:
            later.waiting.append(partial(self._finish_weights, queue, found))
        return self._finish(queue, of_x, like_x, state, of_weights, found if now else _NONE), found

    def _narrow(self, queue: Queue) -> None:
        """Leaves the operands of the products, and frees the walk's scratch."""
        self.halves = self._new_halves() if self.halves is None else self.halves
        rescaled = torch.empty_like(self.operands) if self.rescales else None
        if self.of.dtype == torch.float32:
            (_, sums, scales, tops), d_gates = self.parts, self.staged.tensors.d_gates
            queue.launch(
                self.of.narrow, *self.layouts.grid,
                d_gates, self.halves, sums, self.operands, rescaled, scales, tops, self.rows,
            )  # fmt: skip
        self.operands = self.operands if rescaled is None else rescaled
        del self.staged

    def _weight_product(self, dtype: torch.dtype) -> Tensor:
        """Each direction's gate gradients times its own columns of the operands."""
        c, rows, halves, operands = self.of.columns, self.rows, self.halves, self.operands
        if dtype != self.of.dtype or c.gates * c.total < _WORTH_HALVING:
            dtype = torch.float32  # cuBLAS splits a small result's sum, and may add the parts in its dtype
        if c.directions == 1:
            return product(halves.t(), operands, dtype)
        gates = halves.as_strided((2, 4 * c.width, rows), (4 * c.width, 1, c.gates))
        return product(gates, operands.as_strided((2, rows, c.total - c.width), (c.width, c.total, 1)), dtype)

    def _finish(
        self, queue: Queue, of_x: Tensor | None, like_x: Any, state: tuple[Any, Any],
        of_weights: Tensor | None, gradients: list[Any],
    ) -> Tensor | None:  # fmt: skip
        of, c, batch, dx, unfinished = self.of, self.of.columns, self.timeline.batch, None, None
        blocks = (state[0] is not None) * cdiv(batch * c.directions, c.block_rows)
        blocks += (of_weights is not None) * of.weight_blocks
        if of_x is not None:
            if not of.scaled and self.masks.inputs is None and (c.terms, of.dtype) == (c.inputs, like_x[1]):
                dx = of_x.view(like_x[0])
            else:
                dx = unfinished = torch.empty(like_x[0], dtype=like_x[1], device=of_x.device)
                blocks += cdiv(self.rows, c.block_rows)
        if blocks:
            d_state, sums, scales, tops = self.parts
            queue.launch(
                of.finish, blocks, 1, d_state, of_x, of_weights, sums, self.layouts.grid[1], scales, tops,
                *self.masks, unfinished, *state, *gradients, self.timeline.order, batch, self.rows,
                self.layer,
            )  # fmt: skip
        return dx

    def _finish_weights(self, earlier: Queue, gradients: list[Any]) -> None:
        """The last two steps for the parameters alone, on the stream that is current by then."""
        queue = Queue(earlier.variants, (earlier.key, self.layer), ())
        d_state, tops, sums = queue.parts(self.arena, self.layouts.lasting)
        self.parts = d_state, sums, queue.parts(self.saved.arena, self.saved_layout)[2], tops
        self._finish(queue, None, None, (None, None), self._weight_product(gradients[0].dtype), gradients)
        queue.close()

    def _new_halves(self) -> Tensor:
        return torch.empty(self.rows, self.of.columns.gates, dtype=self.of.half, device=self.arena.device)
