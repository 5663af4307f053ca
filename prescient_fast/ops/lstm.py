"""A stack of LSTM layers on whichever kernels its route names."""

import operator

import torch
from torch import Tensor

from prescient_fast.ops.autograd import needs_gradient
from prescient_fast.ops.backend import device_obstacle, kernels_are_possible, transform_obstacle, use_kernel
from prescient_fast.ops.lstm_compiled import compiled_obstacle, compiled_stack
from prescient_fast.ops.lstm_fused import fused_stack
from prescient_fast.ops.lstm_route import Route, choose_route, size_obstacle
from prescient_fast.ops.precision import tf32_in_lstm
from prescient_fast.ops.stack import Call, Sequences, Stack, StackResult, State
from prescient_fast.ops.step import step_stack


def describe_call(sequences: Sequences, state: State | None, stack: Stack) -> Call | str:
    """What the route depends on, or why no kernel can take these tensors."""
    x, first = sequences.x, stack.weights[0]
    tensors: list[Tensor] = [w for weights in stack.weights for w in weights if w is not None]
    if obstacle := device_obstacle(x.device):
        return obstacle
    if first.projection is not None:
        return "no kernel has projections"
    if any(w.dtype != first.input.dtype for w in tensors):
        return "the parameters differ in dtype"
    tensors += [x, *(state or ())]
    gradients = needs_gradient(*tensors)
    tf32 = stack.dtype == torch.float32 and tf32_in_lstm(x)
    return transform_obstacle(*tensors, sequences.resets) or Call.of(sequences, stack, tf32, gradients)


def route_of(sequences: Sequences, state: State | None, stack: Stack) -> Route:
    call = describe_call(sequences, state, stack)
    return Route("torch", call) if isinstance(call, str) else choose_route(call, sequences.x.device)


def on_kernels(sequences: Sequences, state: State | None, stack: Stack) -> StackResult | None:
    """The result, or None if the call is for torch."""
    if not kernels_are_possible(sequences.x):
        return None
    if torch.compiler.is_compiling():
        return _compiled(sequences, state, stack)
    path, reason, plan = route_of(sequences, state, stack)
    if not use_kernel(reason if path == "torch" else None):
        return None
    sequences = _on_one_device(sequences)
    return step_stack(sequences, state, stack) if plan is None else fused_stack(sequences, state, stack, plan)


def _on_one_device(sequences: Sequences) -> Sequences:
    x, resets = sequences.x, sequences.resets
    return (
        sequences
        if resets is None or resets.device == x.device
        else sequences._replace(resets=resets.to(x.device))
    )


def _compiled(sequences: Sequences, state: State | None, stack: Stack) -> StackResult | None:
    if sequences.batch_sizes is not None:  # its lengths are values, so it runs outside the graph
        return torch.compiler.disable(on_kernels)(sequences, state, stack)
    call = describe_call(sequences, state, stack)
    if not use_kernel(call if isinstance(call, str) else size_obstacle(call)) or isinstance(call, str):
        return None
    # `compiled_obstacle` takes constants, and any of these may be a symbol.
    fixed = [*map(operator.index, call[2:6]), call.dtype, *[1 if flag else 0 for flag in call[7:]]]
    runs = use_kernel(compiled_obstacle(sequences.x.device, *fixed))
    return compiled_stack(_on_one_device(sequences), state, stack, call) if runs else None
