"""Calls of a few steps, on the Step kernels: one launch for each step of each layer, and no preparation."""

from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.gpu import Gpu, describe
from prescient_fast.ops.autograd import needs_gradient
from prescient_fast.ops.backend import unless_forced
from prescient_fast.ops.first_use import Check, first_use_obstacle
from prescient_fast.ops.precision import tf32_in_lstm
from prescient_fast.ops.stack import Call, Sequences, Stack, StackResult, State
from prescient_fast.ops.step_check import compared_with_torch
from prescient_fast.ops.step_layer import StepLayer, contiguous, in_rows, step_kernels

MOST_STEPS = 7


def step_obstacle(call: Call, device: torch.device) -> str | None:
    """Why this call should not go to `step_stack`, on a device and in a dtype that kernels can take."""
    unfit, slow, checks = _assess(call, device, describe(device))
    obstacle = unfit or (slow and unless_forced(slow))
    for variant, check in checks:
        obstacle = obstacle or first_use_obstacle("step", variant, device, check)
    return obstacle


def step_reason(call: Call, device: torch.device) -> str:
    """How a call without an obstacle runs, for `explain`."""
    from prescient_fast.kernels.step.tiles import forward_tile

    gpu: Any = describe(device)
    tile = forward_tile(call.batch, call.inputs, call.hidden, call.dtype.itemsize, gpu)
    precision = "TF32" if call.tf32 and tile.rows > 1 else call.dtype
    return f"{precision}, one launch a step, tiles of {tile.units} by {tile.rows} (units by sequences)"


@lru_cache(1024)
def _assess(
    call: Call, device: torch.device, gpu: Gpu
) -> tuple[str | None, str | None, list[tuple[Any, Check]]]:
    """Why the kernels cannot run the call, why they would lose, and the checks that they must pass first."""
    from prescient_fast.kernels.step.tiles import backward_tiles, forward_tile, size_obstacle

    if unfit := _unfit(call):
        return unfit, None, []
    widths = {call.inputs, call.hidden} if call.layers > 1 else {call.inputs}
    checks: list[tuple[Any, Check]] = []
    for inputs in sorted(widths):
        sizes, itemsize = (inputs, call.hidden, call.dtype, call.tf32), call.dtype.itemsize
        tile = forward_tile(call.batch, inputs, call.hidden, itemsize, gpu)
        variant = (*sizes, tile, call.gradients and backward_tiles(call.batch, itemsize))
        checks.append((variant, partial(compared_with_torch, (call.batch, *sizes, gpu), call.gradients)))
    split = call.dtype == torch.float32 and not call.tf32
    return None, size_obstacle(call.batch, max(widths), call.hidden, split, call.gradients, gpu), checks


def _unfit(call: Call) -> str | None:
    if not (call.steps and call.batch and call.inputs and call.hidden):
        return "the input is empty"
    if call.steps > MOST_STEPS:
        return f"over {MOST_STEPS} steps repay preparing the weights"
    if call.packed or call.directions > 1 or call.weight_dropout:
        return "the step kernel takes no packed batch, reverse direction or DropConnect"
    if call.gradients and (call.steps > 1 or call.resets or call.every_layer):
        return "the step kernel differentiates only a single plain step"
    rows = max(call.batch * max(call.steps, call.layers, 4), 4 * call.hidden)
    if rows * max(call.inputs, call.hidden) >= 2**31:
        return "the state or the weights are too large for the step kernel's indices"
    return None


def step_stack(sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
    x, resets = sequences.x, sequences.resets
    (steps, batch, _), hidden = x.shape, stack.weights[0].recurrent.shape[1]
    settings = (hidden, stack.dtype, stack.dtype is torch.float32 and tf32_in_lstm(x), describe(x.device))
    if torch.is_grad_enabled() and needs_gradient(
        x, *(state or ()), *(w for own in stack.weights for w in own)
    ):
        return _with_gradients(x, state, stack, settings)

    def new_state() -> State:
        h = x.new_empty((len(stack.weights), batch, hidden), dtype=stack.state_dtype)
        return h, torch.empty_like(h)

    # Steps write to these in turn, since one program's h is all the others' input.
    states, first = (new_state(), new_state() if steps > 1 else ()), contiguous(state or (None, None))
    reset_step, reset_stride = (0, 0) if resets is None else resets.stride()
    outputs: list[Tensor] = []
    cells: list[Any] = []
    for layer, own in enumerate(stack.weights):
        if layer:
            x = F.dropout(outputs[-1], stack.dropout) if stack.dropout else outputs[-1]
        kernels, weights = step_kernels(batch, x.shape[2], *settings), contiguous(own[:4])
        x, x_step, x_stride = in_rows(x, batch)
        y = x.new_empty((steps, batch, hidden), dtype=stack.dtype)
        history = torch.empty_like(y, dtype=stack.state_dtype) if stack.every_layer else None
        before: Any = first
        for t in range(steps):
            after = states[(steps - 1 - t) % 2]
            places = (t * batch, layer * batch, t * x_step, x_stride, t * reset_step, reset_stride)
            kernels.forward(
                kernels.forward_grid, x, *before, *weights, resets, *after, y, history, None, batch, *places
            )
            before = after
        outputs.append(y)
        cells.append(history)
    if stack.every_layer:
        return StackResult(tuple(outputs), tuple(cells), states[0])
    return StackResult((outputs[-1],), (), states[0])


def _with_gradients(x: Tensor, state: State | None, stack: Stack, settings: tuple[Any, ...]) -> StackResult:
    batch, layers = x.shape[1], len(stack.weights)
    states: Any = [state or (None, None)] * layers
    if state and layers > 1:
        states = list(zip(state[0].unbind(), state[1].unbind(), strict=True))
    for layer, own in enumerate(stack.weights):
        if layer and stack.dropout:
            x = F.dropout(x, stack.dropout)
        step = StepLayer(
            step_kernels(batch, x.shape[2], *settings), (1, batch, settings[0]), stack.state_dtype, True
        )
        *states[layer], x = step.differentiable(x, *states[layer], *own[:4])
    h, c = states[0] if layers == 1 else map(torch.cat, zip(*states, strict=True))
    return StackResult((x,), (), (h, c))
