"""A stack's two passes over its layers, with no autograd.

Its inputs are x, the resets, h, c and the parameters. Its results are the last layer's output, or each
layer's output and then each one's cells, followed by the last h and c.
"""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import capturing
from prescient_fast.ops.precision import no_autocast
from prescient_fast.ops.stack import Sequences, Stack

if TYPE_CHECKING:
    from prescient_fast.kernels.layer import Masks, Timeline
    from prescient_fast.kernels.layer_backward import BackwardPass
    from prescient_fast.kernels.layer_forward import ForwardPass
    from prescient_fast.kernels.tile_rule import Pass

SAVED_EACH = 7  # the length of `kernels.layer.Saved`


class Plan(NamedTuple):
    forward: "Pass"
    backward: "Pass | None"
    scaled: bool  # fp32 through fp16 products


class Job(NamedTuple):
    """All about a call that has no gradient."""

    stack: Stack  # without its weights
    layers: int
    hidden: int
    passes: "list[tuple[ForwardPass, BackwardPass | None]]"  # the first layer's, and the others'
    timeline: "Timeline"
    batch_sizes: Tensor | None

    @staticmethod
    def of(sequences: Sequences, stack: Stack, plan: Plan) -> "Job":
        from prescient_fast.kernels.layer import Timeline

        x, batch_sizes, order, _ = sequences
        if batch_sizes is None:
            timeline = Timeline(None, None, x.shape[0], x.shape[1])
        else:
            from prescient_fast.kernels.table import device_table

            sizes = batch_sizes.numpy()
            order = order if order is None else order.contiguous()
            timeline = Timeline(
                device_table(sizes, x.device, capturing(x.device)), order, len(sizes), int(sizes[0])
            )
        layers, hidden = len(stack.weights) // stack.directions, stack.weights[0].recurrent.shape[1]
        passes = _passes(x.shape[-1], hidden, stack.directions, stack.dtype, plan)
        return Job(Stack([], *stack[1:]), layers, hidden, passes, timeline, batch_sizes)


@cache
def _passes(first: int, hidden: int, directions: int, dtype: torch.dtype, plan: Plan) -> list[Any]:
    from prescient_fast.kernels.layer import Columns
    from prescient_fast.kernels.layer_backward import BackwardPass
    from prescient_fast.kernels.layer_forward import ForwardPass

    return [
        (
            ForwardPass(columns, plan.forward, dtype, plan.scaled, plan.backward is not None),
            plan.backward and BackwardPass(columns, plan.backward, dtype, plan.scaled),
        )
        for columns in (Columns(inputs, hidden, directions) for inputs in (first, directions * hidden))
    ]


def forward(
    job: Job, masks: Sequence[Any], x: Tensor, resets: Any, h: Any, c: Any, *parameters: Tensor
) -> tuple[list[Tensor], list[Any]]:
    """The results, and what the backward pass needs."""
    stack, device, empty = job.stack, x.device, torch.empty
    shape = (*x.shape[:-1], stack.directions * job.hidden)
    state_shape = (job.layers * stack.directions, job.timeline.batch, job.hidden)
    last = [empty(state_shape, dtype=stack.state_dtype, device=device) for _ in range(2)]
    outputs, cells, saved = [], [], list[Any]()
    with no_autocast(x):
        for layer in range(job.layers):
            run, backward = job.passes[layer > 0]
            y = empty(shape, dtype=stack.dtype, device=device)
            cell = empty(shape, dtype=stack.state_dtype, device=device) if stack.every_layer else None
            own, kept = _eight(parameters, job, layer), _masks(masks, stack, layer)
            left = run(x, resets, job.timeline, (h, c), own, kept, layer, (y, cell, last[0], last[1]))
            if backward:
                saved += left
            if cell is not None:
                outputs.append(y)
                cells.append(cell)
            x = y
            del left
    return [*(outputs or [x]), *cells, *last], saved


def backward(
    job: Job,
    masks: Sequence[Any],
    saved: Sequence[Any],
    inputs: Sequence[Any],
    upstream: Sequence[Any],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """The inputs' gradients, at least those that are `needed`."""
    from prescient_fast.kernels.layer import Saved
    from prescient_fast.kernels.layer_backward import Upstream, Wanted

    (x, _, h, c, *parameters), stack, layers = inputs, job.stack, job.layers
    *histories, d_h, d_c = upstream
    d_last = [None if part is None else part.contiguous() for part in (d_h, d_c)]
    d_initial = (torch.empty_like(h), torch.empty_like(c)) if needed[2] or needed[3] else (None, None)
    between = ((*x.shape[:-1], stack.directions * job.hidden), stack.dtype)
    each, dy, d_cells, gradients = len(parameters) // layers, histories[0], None, list[Any]()
    with no_autocast(x):
        for layer in reversed(range(layers)):
            if stack.every_layer:
                own, d_cells = histories[layer], histories[layers + layer]
                dy = own if layer == layers - 1 else dy if own is None else dy + own
                d_cells = None if d_cells is None else d_cells.contiguous()
            trained = any(needed[4 + layer * each : 4 + (layer + 1) * each])
            of_x = between if layer else (x.shape, x.dtype) if needed[0] else None
            wanted = Wanted(of_x, d_initial, _eight(parameters, job, layer) if trained else None)
            run: Any = job.passes[layer > 0][1]
            left = Saved(*saved[layer * SAVED_EACH : (layer + 1) * SAVED_EACH])
            dy, found = run(
                left, Upstream(dy, d_cells, *d_last), job.timeline, _masks(masks, stack, layer), layer, wanted
            )
            gradients[:0] = [gradient for gradient in found if gradient is not None] or [None] * each
    return [dy, None, *d_initial, *gradients]


def _eight(parameters: Sequence[Tensor], job: Job, layer: int) -> list[Any]:
    """Both directions' two matrices and two biases, with None for those that the layer lacks."""
    each = len(parameters) // job.layers
    own: list[Any] = list(parameters[layer * each : (layer + 1) * each])
    if each == 2 * job.stack.directions:
        own[2:2] = None, None
    return own + [None] * (8 - len(own))


def _masks(masks: Sequence[Any], stack: Stack, layer: int) -> "Masks":
    from prescient_fast.kernels.layer import Masks

    gains = [1 / (1 - share) if share < 1 else 0.0 for share in (stack.dropout, stack.weight_dropout)]
    return Masks(masks[2 * layer], gains[0], masks[2 * layer + 1], gains[1])
