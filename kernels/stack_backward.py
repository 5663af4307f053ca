"""A stack's backward pass: the order of its layers' walks and products. See `stack` for its tensors."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from prescient_fast.kernels.launch_queue import Queue
from prescient_fast.kernels.layer import Saved, Timeline, strides_of
from prescient_fast.kernels.layer_backward import LayerBackward, Upstream
from prescient_fast.kernels.overlap import Overlap

if TYPE_CHECKING:
    from prescient_fast.kernels.stack import Layers

_WORTH_A_STREAM = 2**34  # multiplications in a layer's weight gradient: about 50 microseconds of an H100


def stack_backward(
    layers: "Layers", timeline: Timeline, masks: Sequence[Any], inputs: Sequence[Any],
    saved: Sequence[Tensor], resets: bool, upstream: Sequence[Any], needed: Sequence[bool],
    lasting: Overlap | None,
) -> list[Tensor | None]:  # fmt: skip
    passes, rows = layers.backward_passes, saved[0].shape[0]
    later = tuple([
        (passes[0].recurrence.chosen.leaves_room if layer else lasting is not None)
        and rows * one.columns.weights >= _WORTH_A_STREAM
        for layer, one in enumerate(passes)
    ])  # fmt: skip
    given = inputs, masks, timeline, saved, upstream, (layers, resets, tuple(needed), later)
    if lasting is not None:
        return _walk(*given, lasting)
    if not any(later):
        return layers.play(_walk, *given)
    with Overlap() as overlap:
        gradients = _walk(*given, overlap)
        overlap.finish()
    return gradients


def _walk(
    inputs: Sequence[Any], masks: Sequence[Any], times: Any, saved: Sequence[Tensor], upstream: Sequence[Any],
    settings: Sequence[Any], overlap: Overlap | None = None,
) -> list[Tensor | None]:  # fmt: skip
    """`later` says which layers leave their parameters' gradients to `overlap`."""
    (layers, resets, needed, later), timeline, overlap = settings, Timeline(*times), overlap or Overlap()
    (x, _, h, c, *parameters), options, count = inputs, layers.options, layers.count
    outputs = count if options.every_layer else 1  # only these gradients may have any strides
    upstream = [*upstream[:outputs], *[t if t is None else t.contiguous() for t in upstream[outputs:]]]
    if layers.backward_wavefront and (cells := [t for t in upstream[outputs:-2] if t is not None]):
        # Its layers share their code, so all have a gradient of their cells or none has.
        upstream[outputs:-2] = [torch.zeros_like(cells[0]) if t is None else t for t in upstream[outputs:-2]]
    layouts = [(1,) if dy is None else strides_of(dy, layers.hidden) for dy in upstream[:outputs]]
    passes, wavefront, kept = layers.backward_passes, layers.backward_wavefront, layers.by_layer(masks)
    dtypes = x.dtype, h is None or (h.dtype, c.dtype), parameters[0].dtype
    queue = Queue(
        layers.variants, (*[layout[0] for layout in layouts], *dtypes, resets, *needed, *later),
        [*upstream, *masks, *saved, *timeline[:2], *[stride for layout in layouts for stride in layout[1:]]],
    )  # fmt: skip
    d_initial = (torch.empty_like(h), torch.empty_like(c)) if needed[2] or needed[3] else (None, None)
    each, gradients, dy = len(parameters) // count, list[Any](), None
    trained = [any(needed[4 + layer * each : 4 + (layer + 1) * each]) for layer in range(count)]

    def stage(layer: int, from_above: Any) -> LayerBackward:
        dy = upstream[layer - count + outputs] if layer >= count - outputs else None
        if from_above is not None:
            dy = from_above if dy is None else from_above.add_(dy)
        given = Upstream(dy, upstream[count + layer] if options.every_layer else None, *upstream[-2:])
        queue.layer, own = layer, Saved(*saved[4 * layer : 4 * layer + 4])
        return LayerBackward(passes[layer], queue, own, resets, given, timeline, kept[layer], trained[layer])

    walked, between = [], None
    if wavefront is None:
        between = (*x.shape[:-1], options.directions * layers.hidden), options.dtype
    else:
        overlap.finish()
        walked = [stage(layer, None) for layer in range(count)]
        wavefront.backward(queue, [one.staged for one in walked], kept, timeline)
    for layer in reversed(range(count)):
        if walked:
            queue.layer, one = layer, walked.pop()
        elif passes[layer].recurrence.chosen.leaves_room:
            one = stage(layer, dy)
            overlap.beside(partial(one.walk, queue))
        else:
            overlap.finish()
            one = stage(layer, dy)
            one.walk(queue)
        like_x = between if layer else (x.shape, x.dtype) if needed[0] else None
        own = layers.eight(parameters, layer) if trained[layer] else None
        dy, found = one.gradients(queue, like_x, d_initial, own, overlap if later[layer] else None)
        gradients[:0] = [gradient for gradient in found if gradient is not None] or [None] * each
        del one
    queue.close()
    return [dy, None, *d_initial, *gradients]
