"""A stack of LSTM layers on the recurrence kernels, as one node of autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from prescient_fast.ops import lstm_passes, reference
from prescient_fast.ops.autograd import differentiable_gradients, needs_reference
from prescient_fast.ops.lstm_passes import Job, Plan
from prescient_fast.ops.stack import Sequences, Stack, StackResult, State, grouped


def fused_stack(
    sequences: Sequences, state: State | None, stack: Stack, plan: Plan, masks: list[Any] | None = None
) -> StackResult:
    """With a plan that has a backward pass, the results are differentiable."""
    job, inputs = Job.of(sequences, stack, plan), contiguous_inputs(sequences, state, stack)
    masks = draw_masks(sequences.x, stack) if masks is None else masks
    if plan.backward is None:
        return gathered(lstm_passes.forward(job, masks, *inputs)[0], stack)
    return gathered(_Stack.apply(job, masks, *inputs), stack)


def draw_masks(x: Tensor, stack: Stack) -> list[Tensor | None]:
    """For each layer in turn, what dropout keeps of its input and of its recurrent weights."""

    def kept(share: float, *shape: int) -> Tensor | None:
        return torch.empty(shape, dtype=torch.bool, device=x.device).bernoulli_(1 - share) if share else None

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
    resets = resets if resets is None or resets.device == x.device else resets.to(x.device)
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
    def forward(ctx: Any, job: Job, masks: list[Any], *inputs: Any) -> Any:
        results, saved = lstm_passes.forward(job, masks, *inputs)
        ctx.save_for_backward(*inputs, *masks, *saved)
        ctx.set_materialize_grads(False)
        ctx.job, ctx.counts = job, (len(inputs), len(inputs) + len(masks))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        job, (first, second), tensors = ctx.job, ctx.counts, ctx.saved_tensors
        inputs, masks, saved = tensors[:first], tensors[first:second], tensors[second:]
        if not needs_reference(upstream):
            return (
                None,
                None,
                *lstm_passes.backward(job, masks, saved, inputs, upstream, ctx.needs_input_grad[2:]),
            )

        def naive(x: Tensor, resets: Any, h: Any, c: Any, *parameters: Tensor) -> list[Tensor]:
            sequences = Sequences(x, job.batch_sizes, job.timeline.order, resets)
            stack = job.stack._replace(weights=grouped(parameters, job.layers * job.stack.directions))
            pairs = list(zip(masks[::2], masks[1::2], strict=True))
            outputs, cells, last = reference.lstm_stack(
                sequences, None if h is None else (h, c), stack, pairs
            )
            return [*outputs, *cells, *last]

        return None, None, *differentiable_gradients(naive, inputs, upstream)
