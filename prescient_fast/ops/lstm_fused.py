"""A stack of LSTM layers on the recurrence kernels, as one node of autograd."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from prescient_fast.ops import reference
from prescient_fast.ops.autograd import differentiable_gradients, in_memory, needs_reference
from prescient_fast.ops.overlap import current
from prescient_fast.ops.precision import no_autocast
from prescient_fast.ops.stack import Sequences, Stack, StackResult, State, grouped

if TYPE_CHECKING:
    from prescient_fast.kernels.stack import Layers
    from prescient_fast.kernels.tile_rule import Plan


def fused_stack(
    sequences: Sequences, state: State | None, stack: Stack, plan: "Plan", masks: list[Any] | None = None
) -> StackResult:
    """With a plan that has a backward pass, the results are differentiable."""
    layers, inputs = layers_of(stack, plan), contiguous_inputs(sequences, state, stack)
    given = (layers.timeline(*sequences[:3]), masks or draw_masks(sequences.x, stack))
    step = current.step
    if plan.backward is None:
        return gathered(
            launching(sequences.x, layers.forward, *given, inputs, step and step.overlap)[0], stack
        )
    if step and not all(parameter.is_leaf for parameter in inputs[4:]):
        step = None  # autograd must carry their gradients further
    return gathered(_Stack.apply((layers, sequences.batch_sizes, *given, step), *inputs), stack)


def layers_of(stack: Stack, plan: "Plan") -> "Layers":
    first = stack.weights[0]
    return _layers(first.input.shape[1], first.recurrent.shape[1], len(stack.weights), stack[1:], plan)


@lru_cache(256)
def _layers(inputs: int, hidden: int, sets: int, options: tuple[Any, ...], plan: "Plan") -> "Layers":
    from prescient_fast.kernels.stack import Layers, Options

    return Layers(inputs, hidden, sets // options[0], Options(*options), plan)


def launching(x: Tensor, run: Callable[..., Any], *arguments: Any) -> Any:
    """Run a pass on x's device, in the dtypes that it names."""
    if x.is_cuda and x.get_device() != torch.cuda.current_device():
        with torch.cuda.device(x.device):
            return launching(x, run, *arguments)
    with no_autocast(x):
        return run(*arguments)


def draw_masks(x: Tensor, stack: Stack, generator: torch.Generator | None = None) -> list[Tensor | None]:
    """For each layer in turn, what dropout keeps of its input and of its recurrent weights."""
    if not (stack.dropout or stack.weight_dropout):
        return [None] * (2 * len(stack.weights) // stack.directions)

    def kept(share: float, *shape: int) -> Tensor | None:
        if not share:
            return None
        return torch.empty(shape, dtype=torch.bool, device=x.device).bernoulli_(
            1 - share, generator=generator
        )

    masks, hidden = [], stack.weights[0].recurrent.shape[1]
    for layer in range(len(stack.weights) // stack.directions):
        masks.append(
            kept(stack.dropout if layer else 0.0, x.numel() // x.shape[-1], stack.directions * hidden)
        )
        masks.append(kept(stack.weight_dropout, stack.directions, 4 * hidden, hidden))
    return masks


def contiguous_inputs(sequences: Sequences, state: State | None, stack: Stack) -> list[Any]:
    """x and the resets as they lie, h and c or two None, and every parameter."""
    x, _, _, resets = sequences
    initial = (None, None) if state is None else (state[0].contiguous(), state[1].contiguous())
    return [
        x,
        resets,
        *initial,
        *[w.contiguous() for weights in stack.weights for w in weights if w is not None],
    ]


def gathered(results: Sequence[Tensor], stack: Stack) -> StackResult:
    *histories, h, c = results
    count = len(histories) // 2 if stack.every_layer else 1
    return StackResult(tuple(histories[:count]), tuple(histories[count:]), (h, c))


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[Any, ...], *inputs: Any) -> Any:
        ctx.layers, ctx.batch_sizes, ctx.timeline, masks, step = given
        results, saved = launching(
            inputs[0], ctx.layers.forward, ctx.timeline, masks, inputs, step and step.overlap
        )
        ctx.step = step and (step, inputs[4:])  # the backward pass runs in another thread
        ctx.resets = inputs[1] is not None  # the kernels have copied them, so their buffer may be used again
        ctx.save_for_backward(inputs[0], None, *inputs[2:], *masks, *saved)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        layers, needed, tensors = ctx.layers, ctx.needs_input_grad[1:], ctx.saved_tensors
        first, second = len(needed), len(needed) + 2 * layers.count
        inputs, masks, saved = tensors[:first], tensors[first:second], tensors[second:]
        if not needs_reference(upstream):
            given = (ctx.timeline, masks, inputs, saved, ctx.resets, [*map(in_memory, upstream)], needed)
            if ctx.step is None:
                return None, *launching(inputs[0], layers.backward, *given)
            (step, parameters) = ctx.step
            found = launching(inputs[0], layers.backward, *given, step.overlap)
            step.withhold(parameters, found[4:])
            return None, *found[:4], *[None] * len(parameters)

        resets = layers.saved_resets(ctx.timeline, saved) if ctx.resets else None
        if resets is not None and ctx.batch_sizes is not None:
            resets = pad_packed_sequence(PackedSequence(resets, ctx.batch_sizes, ctx.timeline.order))[0]

        def naive(x: Tensor, _: None, h: Any, c: Any, *parameters: Tensor) -> list[Tensor]:
            sequences = Sequences(x, ctx.batch_sizes, ctx.timeline.order, resets)
            stack = Stack(grouped(parameters, layers.count * layers.options.directions), *layers.options)
            outputs, cells, last = reference.lstm_stack(
                sequences, None if h is None else (h, c), stack, masks
            )
            return [*outputs, *cells, *last]

        return None, *differentiable_gradients(naive, inputs, upstream)
