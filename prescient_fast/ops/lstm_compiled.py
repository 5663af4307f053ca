"""The fused stack as two operators, which `torch.compile` calls whole. They pick their tiles as they run."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.gpu import constant_when_compiled
from prescient_fast.ops.lstm_fused import contiguous_inputs, draw_masks, gathered, launching, layers_of
from prescient_fast.ops.lstm_route import choose_route
from prescient_fast.ops.stack import Call, Sequences, Stack, StackResult, State, grouped

_SAVED_EACH = 4  # the length of `kernels.layer.Saved`
_SCHEMA = """Tensor x, Tensor? resets, Tensor? h, Tensor? c, Tensor[] parameters, Tensor[] masks,
    int directions, ScalarType dtype, ScalarType state_dtype, float dropout, float weight_dropout,
    bool every_layer, bool tf32"""


@constant_when_compiled
def compiled_obstacle(device: torch.device, *call: Any) -> str | None:
    """For a `Call` less its steps and batch, which may be symbols."""
    route = choose_route(Call(64, 8, *call), device)
    return None if route.plan else route.reason


def compiled_stack(sequences: Sequences, state: State | None, stack: Stack, call: Call) -> StackResult:
    x, resets, h, c, *parameters = contiguous_inputs(sequences, state, stack)
    masks = _filled(draw_masks(x, stack), x)
    results = lstm_forward(x, resets, h, c, parameters, masks, *stack[1:], call.tf32, call.gradients)
    return gathered(results[: len(results) - call.gradients * call.layers * _SAVED_EACH], stack)


def _filled(tensors: list[Any], like: Tensor) -> list[Tensor]:
    """An operator's lists hold an empty tensor for None."""
    return [like.new_empty(0) if tensor is None else tensor for tensor in tensors]


def _emptied(tensors: list[Tensor]) -> list[Any]:
    return [tensor if tensor.numel() else None for tensor in tensors]


def _layers(
    x: Tensor, resets: Any, parameters: list[Tensor], layers: int, options: Any, gradients: bool
) -> Any:
    stack = Stack(grouped(parameters, layers * options[0]), *options[:-1])
    sequences = Sequences(x, resets=resets)
    route = choose_route(Call.of(sequences, stack, options[-1], gradients), x.device, persistent=True)
    if route.plan is None:
        raise UserError(
            f"a compiled LSTM cannot run: {route.reason}. Compile it with PRESCIENT_BACKEND=torch"
        )
    return layers_of(stack, route.plan)


def _forward(
    x: Tensor, resets: Any, h: Any, c: Any, parameters: Any, masks: Any, *options: Any
) -> list[Tensor]:
    layers = _layers(x, resets, parameters, len(masks) // 2, options[:-1], options[-1])
    given = (layers.timeline(x, None, None), _emptied(masks), _laid_out(x, resets, h, c, parameters))
    results, saved = launching(x, layers.forward, *given)
    return results + saved


def _laid_out(x: Tensor, resets: Any, h: Any, c: Any, parameters: list[Tensor]) -> list[Any]:
    """The compiler is free to change strides."""
    return [x, resets, *(t if t is None else t.contiguous() for t in (h, c, *parameters))]


def _forward_shapes(
    x: Tensor, resets: Any, h: Any, c: Any, parameters: Any, masks: Any, *options: Any
) -> Any:
    from prescient_fast.kernels.layer import Columns, saved_regions

    directions, dtype, state_dtype, _, _, every_layer, tf32, gradients = options
    (steps, batch, _), layers, hidden = x.shape, len(masks) // 2, int(parameters[1].shape[1])
    rows, half, wide = steps * batch, torch.float16 if tf32 else dtype, torch.float32
    histories = [dtype] * layers + [state_dtype] * layers if every_layer else [dtype]
    kinds: list[Any] = [((steps, batch, directions * hidden), kind) for kind in histories]
    kinds += [((layers * directions, batch, hidden), state_dtype)] * 2
    for layer in range(layers * gradients):
        c = Columns(directions * hidden if layer else int(parameters[0].shape[1]), hidden, directions)
        words = saved_regions(c, half, int(tf32), 1, rows, batch, int(resets is not None))[-1][1]
        kinds += [
            ((rows, c.gates), dtype),
            ((c.gates, c.terms), half),
            ((rows, c.total), half),
            ((words,), wide),
        ]
    return [x.new_empty(shape, dtype=kind) for shape, kind in kinds]


def _backward(
    x: Tensor, resets: Any, h: Any, c: Any, parameters: Any, masks: Any, *rest: Any
) -> list[Tensor]:
    *options, saved, upstream, needed = rest
    layers = _layers(x, resets, parameters, len(masks) // 2, options, True)
    given = (layers.timeline(x, None, None), _emptied(masks), _laid_out(x, resets, h, c, parameters))
    found = launching(x, layers.backward, *given, saved, resets is not None, _emptied(upstream), needed)
    return [gradient for gradient, need in zip(found, needed, strict=True) if need]


def _backward_shapes(x: Tensor, resets: Any, h: Any, c: Any, parameters: Any, *rest: Any) -> list[Tensor]:
    return [
        t.new_empty(t.shape) for t, need in zip((x, resets, h, c, *parameters), rest[-1], strict=True) if need
    ]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    parameters, masks = inputs[4:6]
    saved = output[-len(masks) // 2 * _SAVED_EACH :]
    ctx.save_for_backward(*inputs[:4], *parameters, *masks, *saved)
    ctx.mark_non_differentiable(*saved)
    ctx.set_materialize_grads(False)
    ctx.options, ctx.counts = inputs[6:-1], (4 + len(parameters), 4 + len(parameters) + len(masks))


def _gradients(ctx: Any, upstream: list[Any]) -> tuple[Any, ...]:
    (first, second), tensors = ctx.counts, list(ctx.saved_tensors)
    saved, needed = tensors[second:], [*ctx.needs_input_grad[:4], *ctx.needs_input_grad[4]]
    given = (*tensors[:4], tensors[4:first], tensors[first:second], *ctx.options)
    found = iter(lstm_backward(*given, saved, _filled(upstream[: -len(saved)], tensors[0]), needed))
    gradients = [next(found) if need else None for need in needed]
    return *gradients[:4], gradients[4:], [None] * (second - first), *[None] * (len(ctx.options) + 1)


def _operator(name: str, more: str, run: Any, shapes: Any) -> Any:
    torch.library.define(f"prescient::{name}", f"({' '.join(_SCHEMA.split())}, {more}) -> Tensor[]")
    torch.library.impl(f"prescient::{name}", "default", run)
    torch.library.register_fake(f"prescient::{name}", shapes)
    return getattr(torch.ops.prescient, name).default


lstm_forward = _operator("lstm_forward", "bool gradients", _forward, _forward_shapes)
lstm_backward = _operator(
    "lstm_backward", "Tensor[] saved, Tensor[] upstream, bool[] needed", _backward, _backward_shapes
)
torch.library.register_autograd("prescient::lstm_forward", _gradients, setup_context=_keep)
