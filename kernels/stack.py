"""A stack's two passes over its layers.

Its inputs are x, the resets, h, c and the parameters. Its results are the last layer's output, or each
layer's output and then each one's cells, followed by the last h and c.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import capturing
from prescient_fast.kernels.launch_queue import Queue, Variants
from prescient_fast.kernels.layer import Columns, Masks, Saved, Timeline, strides_of
from prescient_fast.kernels.layer_backward import BackwardPass, Upstream, Wanted
from prescient_fast.kernels.layer_forward import ForwardPass
from prescient_fast.kernels.table import device_table
from prescient_fast.kernels.tile_rule import Plan


class Options(NamedTuple):
    directions: int
    dtype: torch.dtype
    state_dtype: torch.dtype
    dropout: float
    weight_dropout: float
    every_layer: bool


@cache
def _passes(columns: Columns, dtype: torch.dtype, plan: Plan) -> tuple[ForwardPass, Any]:
    forward = ForwardPass(columns, plan.forward, dtype, plan.scaled, plan.backward is not None)
    return forward, plan.backward and BackwardPass(forward, plan.backward)


class Layers:
    """Make it once for a shape and keep it. Its launches go to the current device."""

    def __init__(self, inputs: int, hidden: int, count: int, options: Options, plan: Plan) -> None:
        self.inputs, self.hidden, self.count, self.options = inputs, hidden, count, options
        widths = [inputs] + [options.directions * hidden] * (count - 1)
        self.passes = [
            _passes(Columns(width, hidden, options.directions), options.dtype, plan) for width in widths
        ]
        self.gains = [
            1 / (1 - share) if share < 1 else 0.0 for share in (options.dropout, options.weight_dropout)
        ]
        self.variants: Variants = {}

    @staticmethod
    def timeline(x: Tensor, batch_sizes: Tensor | None, order: Tensor | None) -> Timeline:
        if batch_sizes is None:
            return Timeline(None, None, *x.shape[:2])
        sizes = batch_sizes.numpy()
        table = device_table(sizes, x.device, capturing(x.device))
        return Timeline(table, order if order is None else order.contiguous(), len(sizes), int(sizes[0]))

    def forward(
        self, timeline: Timeline, masks: Sequence[Any], inputs: Sequence[Any]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and each layer's `Saved` in a row if there is a backward pass."""
        (x, resets, h, c, *parameters), options, empty = inputs, self.options, torch.empty
        run, *strides = strides_of(x, self.inputs)
        strides += () if resets is None else resets.stride()
        queue = Queue(self.variants, run, [*inputs, *masks, *timeline[:2], *strides])
        shape, device = (*x.shape[:-1], options.directions * self.hidden), x.device
        state_shape = (self.count * options.directions, timeline.batch, self.hidden)
        last = [empty(state_shape, dtype=options.state_dtype, device=device) for _ in "hc"]
        outputs, cells, saved = [], [], list[Tensor]()
        for queue.layer, (forward, backward) in enumerate(self.passes):
            y = empty(shape, dtype=options.dtype, device=device)
            cell = empty(shape, dtype=options.state_dtype, device=device) if options.every_layer else None
            own, kept = self._eight(parameters, queue.layer), self._masks(masks, queue.layer)
            saved += forward(queue, x, resets, timeline, (h, c), own, kept, (y, cell, last[0], last[1]))
            if backward is None:
                saved.clear()
            if cell is not None:
                outputs.append(y)
                cells.append(cell)
            x = y
        queue.close()
        return [*(outputs or [x]), *cells, *last], saved

    def backward(
        self, timeline: Timeline, masks: Sequence[Any], inputs: Sequence[Any], saved: Sequence[Tensor],
        resets: bool, upstream: Sequence[Any], needed: Sequence[bool],
    ) -> list[Tensor | None]:  # fmt: skip
        """The inputs' gradients, at least those that are `needed`."""
        (x, _, h, c, *parameters), options, count = inputs, self.options, self.count
        outputs = count if options.every_layer else 1  # only these gradients may have any strides
        upstream = [*upstream[:outputs], *[t if t is None else t.contiguous() for t in upstream[outputs:]]]
        dy = upstream[outputs - 1]
        run, *strides = (1,) if dy is None else strides_of(dy, self.hidden)
        settings = (
            run,
            x.dtype,
            h is None or (h.dtype, c.dtype),
            parameters[0].dtype,
            resets,
            *needed,
        )
        queue = Queue(self.variants, settings, [*upstream, *masks, *saved, *timeline[:2], *strides])
        d_initial = (torch.empty_like(h), torch.empty_like(c)) if needed[2] or needed[3] else (None, None)
        between = ((*x.shape[:-1], options.directions * self.hidden), options.dtype)
        each, gradients = len(parameters) // count, list[Any]()
        for layer in reversed(range(count)):
            queue.layer, d_cells = layer, upstream[count + layer] if options.every_layer else None
            if options.every_layer and layer < count - 1 and upstream[layer] is not None:
                dy += upstream[layer]
            trained = any(needed[4 + layer * each : 4 + (layer + 1) * each])
            of_x = between if layer else (x.shape, x.dtype) if needed[0] else None
            wanted = Wanted(of_x, d_initial, self._eight(parameters, layer) if trained else None)
            dy, found = self.passes[layer][1](
                queue, Saved(*saved[4 * layer : 4 * layer + 4]), resets,
                Upstream(dy, d_cells, *upstream[-2:]), timeline, self._masks(masks, layer), wanted,
            )  # fmt: skip
            gradients[:0] = [gradient for gradient in found if gradient is not None] or [None] * each
        queue.close()
        return [dy, None, *d_initial, *gradients]

    def saved_resets(self, timeline: Timeline, saved: Sequence[Tensor]) -> Tensor:
        """The forward pass's copy: (steps, batch), or one for each row if packed."""
        gates, _, _, arena = saved[:4]
        first, end, dtype = self.passes[0][0].layout(len(gates), timeline.batch, True)[4]
        resets = arena[first:end].view(dtype)[: len(gates)]
        return resets.view(-1, timeline.batch) if timeline.table is None else resets

    def _eight(self, parameters: list[Any], layer: int) -> list[Any]:
        """Both directions' two matrices and two biases, with None for those that the layer lacks."""
        each = len(parameters) // self.count
        own = parameters[layer * each : (layer + 1) * each]
        if each == 2 * self.options.directions:
            own[2:2] = None, None
        return own + [None] * (8 - len(own))

    def _masks(self, masks: Sequence[Any], layer: int) -> Masks:
        return Masks(masks[2 * layer], self.gains[0], masks[2 * layer + 1], self.gains[1])
