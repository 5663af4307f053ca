"""A stack's two passes over its layers.

Its inputs are x, the resets, h, c and the parameters. Its results are the last layer's output, or each
layer's output and then each one's cells, followed by the last h and c.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import capturing
from prescient_fast.kernels.backward_pass import BackwardPass
from prescient_fast.kernels.launch_queue import Queue, Variants
from prescient_fast.kernels.layer import Columns, Masks, Staged, Timeline, strides_of
from prescient_fast.kernels.layer_forward import ForwardPass
from prescient_fast.kernels.overlap import Overlap
from prescient_fast.kernels.recurrence import Recurrence
from prescient_fast.kernels.stack_backward import stack_backward
from prescient_fast.kernels.table import device_table
from prescient_fast.kernels.tile_rule import Plan
from prescient_fast.tapes.player import player_of


class Options(NamedTuple):
    directions: int
    dtype: torch.dtype
    state_dtype: torch.dtype
    dropout: float
    weight_dropout: float
    every_layer: bool


@lru_cache(1024)
def _passes(columns: Columns, dtype: torch.dtype, plan: Plan) -> tuple[ForwardPass, Any]:
    forward = ForwardPass(columns, plan.forward, dtype, plan.scaled, plan.backward is not None)
    return forward, plan.backward and BackwardPass(forward, plan.backward)


def _wavefront(recurrence: Recurrence) -> Any:
    if not recurrence.chosen.feeders:
        return None
    from prescient_fast.kernels.wavefront.launches import Wavefront  # Gluon loads only where it is used

    return Wavefront(recurrence.chosen, recurrence.layer, recurrence.backward)


class Layers:
    """Make it once for a shape and keep it. Its launches go to the current device."""

    def __init__(self, inputs: int, hidden: int, count: int, options: Options, plan: Plan) -> None:
        self.inputs, self.hidden, self.count, self.options = inputs, hidden, count, options
        widths = [inputs] + [options.directions * hidden] * (count - 1)
        passes = [
            _passes(Columns(width, hidden, options.directions, plan.halves), options.dtype, plan)
            for width in widths
        ]
        self.forward_passes, self.backward_passes = zip(*passes, strict=True)
        self.forward_wavefront = _wavefront(passes[0][0].recurrence)
        self.backward_wavefront = passes[0][1] and _wavefront(passes[0][1].recurrence)
        self.gains = [
            1 / (1 - share) if share < 1 else 0.0 for share in (options.dropout, options.weight_dropout)
        ]
        self.strict = options.dtype == torch.float32 and not plan.scaled
        self.variants: Variants = {}

    @staticmethod
    def timeline(x: Tensor, batch_sizes: Tensor | None, order: Tensor | None) -> Timeline:
        if batch_sizes is None:
            return Timeline(None, None, *x.shape[:2])
        sizes = batch_sizes.numpy()
        table = device_table(sizes, x.device, capturing(x.device))
        return Timeline(table, order if order is None else order.contiguous(), len(sizes), int(sizes[0]))

    def forward(
        self, timeline: Timeline, masks: Sequence[Any], inputs: Sequence[Any], overlap: Overlap | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and each layer's `Saved` in a row if there is a backward pass."""
        if overlap is not None:
            return self._forward(inputs, masks, timeline, overlap)
        return self.play(self._forward, inputs, masks, timeline)

    def play(self, work: Callable[..., Any], inputs: Any, masks: Any, timeline: Timeline, *more: Any) -> Any:
        """Run a pass that keeps to one stream, from its tape if it has one."""
        if timeline.table is not None:  # a packed batch's sizes seldom repeat
            return work(inputs, masks, timeline, *more)
        setting = self.strict and torch.backends.cuda.matmul.fp32_precision  # see `product`
        return player_of(self, work, setting).run(work, inputs, masks, timeline, *more)

    def _forward(
        self, inputs: Sequence[Any], masks: Sequence[Any], times: Any, overlap: Overlap | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        (x, resets, h, c, *parameters), options, empty = inputs, self.options, torch.empty
        timeline = Timeline(*times)
        run, *strides = strides_of(x, self.inputs)
        strides += () if resets is None else resets.stride()
        queue = Queue(self.variants, run, [*inputs, *masks, *timeline[:2], *strides])
        shape, device = (*x.shape[:-1], options.directions * self.hidden), x.device
        state_shape = (self.count * options.directions, timeline.batch, self.hidden)
        last = [empty(state_shape, dtype=options.state_dtype, device=device) for _ in "hc"]
        outputs, cells, saved, kept = [], [], list[Tensor](), self.by_layer(masks)
        wavefront, together = self.forward_wavefront, list[Staged]()
        for queue.layer, forward in enumerate(self.forward_passes):
            y = empty(shape, dtype=options.dtype, device=device)
            cell = empty(shape, dtype=options.state_dtype, device=device) if options.every_layer else None
            own, results = self.eight(parameters, queue.layer), (y, cell, last[0], last[1])
            given = None if together else x
            staged = forward.stage(queue, given, resets, timeline, (h, c), own, kept[queue.layer], results)
            if wavefront is not None:
                together.append(staged)
            elif overlap is not None and forward.recurrence.chosen.leaves_room:
                overlap.beside(partial(forward.walk, queue, staged, timeline))
            else:
                forward.walk(queue, staged, timeline)
            if forward.recurrence.layer.saves:
                saved += staged.saved
            if cell is not None:
                outputs.append(y)
                cells.append(cell)
            x = y
            del staged
        if together:
            wavefront.forward(queue, together, kept, timeline)
        queue.close()
        return [*(outputs or [x]), *cells, *last], saved

    def backward(
        self, timeline: Timeline, masks: Sequence[Any], inputs: Sequence[Any], saved: Sequence[Tensor],
        resets: bool, upstream: Sequence[Any], needed: Sequence[bool], lasting: Overlap | None = None,
    ) -> list[Tensor | None]:  # fmt: skip
        """The inputs' gradients, at least those that are `needed`.

        With a `lasting` overlap, those of the parameters may be unwritten until its owner finishes it.
        """
        return stack_backward(self, timeline, masks, inputs, saved, resets, upstream, needed, lasting)

    def saved_resets(self, timeline: Timeline, saved: Sequence[Tensor]) -> Tensor:
        """The forward pass's copy: (steps, batch), or one for each row if packed."""
        gates, _, _, arena = saved[:4]
        first, end, dtype = self.forward_passes[0].layout(len(gates), timeline.batch, True)[4]
        resets = arena[first:end].view(dtype)[: len(gates)]
        return resets.view(-1, timeline.batch) if timeline.table is None else resets

    def eight(self, parameters: list[Any], layer: int) -> list[Any]:
        """Both directions' two matrices and two biases, with None for those that the layer lacks."""
        each = len(parameters) // self.count
        own = parameters[layer * each : (layer + 1) * each]
        if each == 2 * self.options.directions:
            own[2:2] = None, None
        return own + [None] * (8 - len(own))

    def by_layer(self, masks: Sequence[Any]) -> list[Masks]:
        of_inputs, of_weights = self.gains
        return [Masks(masks[at], of_inputs, masks[at + 1], of_weights) for at in range(0, len(masks), 2)]
