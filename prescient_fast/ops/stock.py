"""A stack of LSTM layers on torch's own operations, for any device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.gpu import capturing
from prescient_fast.ops.backend import recording_a_graph, transform_obstacle
from prescient_fast.ops.precision import autocast_dtype, no_autocast
from prescient_fast.ops.stack import Sequences, Stack, StackResult, State
from prescient_fast.ops.stock_blocks import lay_out, run_blocks
from prescient_fast.ops.stock_dense import Pass, run_even
from prescient_fast.ops.stock_walk import walk

# From this many units a step, a CPU takes less time to walk than to compute the gates again for the cells.
_UNITS_TO_WALK = 4096
_UNITS_TO_WALK_RESETS = 32768  # and from this many for each thread, less than to train on segments


def stock_stack(sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
    one_step = sequences.batch_sizes is None and sequences.x.shape[0] == 1
    run = _run_one_step if one_step and _suits_the_cell(stack) else _run_layers
    if not one_step and _is_plain(sequences, state, stack):
        run = _run_plain
    if torch.compiler.is_compiling() and not one_step and not recording_a_graph():
        # The mask decides the shapes, and the compiler unrolls torch's LSTM or fails in its backward pass.
        run = torch.compiler.disable(run)
    with no_autocast(sequences.x):
        return run(sequences, state, stack)


def takes_packed(x: Tensor, batch_sizes: Tensor, hidden: int, projected: bool, gradients: bool) -> bool:
    """Whether `stock_stack` beats torch's own forward on this packed batch. The limits were measured.

    On a CPU, torch walks a packed batch without oneDNN, and each step of its backward pass fills a gradient
    as large as the whole batch.
    """
    steps = batch_sizes.numel()
    if steps < 40 or not x.is_cpu or autocast_dtype(x) != x.dtype:
        return False
    if recording_a_graph() or torch.compiler.is_compiling() or transform_obstacle(x):
        return False
    onednn: Any = torch.backends.mkldnn
    if x.dtype != torch.float32 or projected or not (onednn.enabled and onednn.is_available()):
        return gradients and steps >= max(128, hidden // 2)
    batch = int(batch_sizes[0])
    if len(x) == steps * batch and torch.__version__ >= "2.13":  # it runs equal lengths as a dense batch
        return False
    return steps >= hidden // 8 if gradients else steps >= 128 and batch * hidden <= 256


def _suits_the_cell(stack: Stack) -> bool:
    plain = stack.directions == 1 and stack.weights[0].projection is None and stack.state_dtype == stack.dtype
    return plain and not (stack.dropout or stack.weight_dropout or transform_obstacle())


def _run_one_step(sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
    """Generation and rollouts do little arithmetic in a call, so this makes as few other calls as it can."""

    def cast(tensor: Any) -> Any:
        return tensor if tensor is None or tensor.dtype == stack.dtype else tensor.to(stack.dtype)

    (h0, c0), h = map(cast, state or _initial_state(sequences, None, stack)), cast(sequences.x)[0]
    if sequences.resets is not None:
        mask = sequences.resets.to(h.device, torch.bool).unsqueeze(2)
        h0, c0 = h0.masked_fill(mask, 0), c0.masked_fill(mask, 0)
    hs, cs = [], []
    for n, weights in enumerate(stack.weights):
        h, c = torch.lstm_cell(h, (h0[n], c0[n]), *map(cast, weights[:4]))
        hs.append(h)
        cs.append(c)
    last = torch.stack(hs), torch.stack(cs)
    if stack.every_layer:
        return StackResult(tuple(h[None] for h in hs), tuple(c[None] for c in cs), last)
    return StackResult((h.unsqueeze(0),), (), last)


def _is_plain(sequences: Sequences, state: State | None, stack: Stack) -> bool:
    """Whether this is one layer on a CPU that torch's LSTM can take as it is, but for DropConnect."""
    (x, batch_sizes, _, resets), (weights, *others) = sequences, stack.weights
    if others or stack.every_layer or not x.is_cpu or batch_sizes is not None or resets is not None:
        return False
    dtypes = {t.dtype for t in (x, *(state or ()), *weights) if t is not None}
    return dtypes == {stack.dtype} == {stack.state_dtype} and not transform_obstacle()


def _run_plain(sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
    """The language model's layers. A small one would feel the views and copies of `_run_layers`."""
    (weights,), state = stack.weights, state or _initial_state(sequences, None, stack)
    if stack.weight_dropout:
        weights = weights._replace(recurrent=F.dropout(weights.recurrent, stack.weight_dropout))
    given, biased = [w for w in weights if w is not None], weights.input_bias is not None
    output, h, c = torch.lstm(
        sequences.x, state, given, biased, 1, 0.0, torch.is_grad_enabled(), False, False
    )
    return StackResult((output,), (), (h, c))


def _run_layers(sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
    x, order = sequences.x, sequences.order
    run, (h0, c0) = _runner(sequences, stack), _initial_state(sequences, state, stack)

    def joined(halves: list[Any], dtype: torch.dtype) -> Tensor:
        return (halves[0] if len(halves) == 1 else torch.cat(halves, 1)).to(dtype).unflatten(0, x.shape[:-1])

    output, outputs, cells, last = x, [], [], []
    for first in range(0, len(stack.weights), stack.directions):
        rows, halves = output.to(stack.dtype).flatten(0, -2), []
        if first and stack.dropout:
            rows = F.dropout(rows, stack.dropout)
        for n in range(first, first + stack.directions):
            weights = stack.weights[n]
            if stack.weight_dropout:
                weights = weights._replace(recurrent=F.dropout(weights.recurrent, stack.weight_dropout))
            halves.append(run(rows, h0[n], c0[n], weights, n > first, stack.every_layer))
        output = joined([half.output for half in halves], stack.dtype)
        last += [(half.h, half.c) for half in halves]
        if stack.every_layer:
            outputs.append(output)
            cells.append(joined([half.cells for half in halves], stack.state_dtype))
    h, c = (torch.stack(parts).to(stack.state_dtype) for parts in zip(*last, strict=True))
    if order is not None:
        h, c = (part.index_select(1, order.argsort()) for part in (h, c))
    return StackResult(tuple(outputs or [output]), tuple(cells), (h, c))


def _initial_state(sequences: Sequences, state: State | None, stack: Stack) -> State:
    """In the order of the rows."""
    x, batch_sizes, order, _ = sequences
    if state is None:
        shape = len(stack.weights), x.shape[1] if batch_sizes is None else int(batch_sizes[0])
        gates, width = stack.weights[0].recurrent.shape
        return x.new_zeros(*shape, width), x.new_zeros(*shape, gates // 4)
    return state if order is None else (state[0].index_select(1, order), state[1].index_select(1, order))


def _runner(sequences: Sequences, stack: Stack) -> Callable[..., Pass]:
    """The way to run one direction of one layer on this batch."""
    x, batch_sizes, order, resets = sequences
    steps, batch = x.shape[:2] if batch_sizes is None else (len(batch_sizes), int(batch_sizes[0]))
    even = batch_sizes is None or len(x) == steps * batch
    if resets is not None:  # one for each row
        resets = resets if order is None else resets.index_select(1, order.to(resets.device))
        resets = resets.bool().flatten()
        if batch_sizes is not None and not even:
            present = (torch.arange(batch, device="cpu") < batch_sizes[:, None]).flatten().nonzero()[:, 0]
            resets = resets.index_select(0, present.to(resets.device))

    if _should_walk(x, steps, not even or (resets is not None and steps > 1), stack):
        sizes = [batch] * steps if batch_sizes is None else batch_sizes.tolist()
        return partial(walk, sizes, resets if resets is None else resets.to(x.device))
    if even and (resets is None or steps == 1 or not resets[batch:].any()):
        return partial(run_even, steps, resets if resets is None else resets[:batch].to(x.device))
    batch_sizes = torch.full((steps,), batch, device="cpu") if batch_sizes is None else batch_sizes
    return partial(run_blocks, lay_out(batch_sizes, resets, stack.directions, stack.weights[0]))


def _should_walk(x: Tensor, steps: int, ragged: bool, stack: Stack) -> bool:
    if transform_obstacle():  # torch's LSTM has neither a batching rule nor forward derivatives
        return True
    if ragged and (x.is_meta or capturing(x.device) or recording_a_graph()):
        return True  # the mask cannot be read, or must not be fixed in the graph
    if steps == 1:
        return stack.state_dtype != stack.dtype  # a loop of such calls would round c at every step
    units = stack.weights[0].recurrent.shape[0] // 4
    if ragged and x.is_cpu and x.dim() == 3 and torch.is_grad_enabled() and not stack.every_layer:
        return x.shape[1] * units >= _UNITS_TO_WALK_RESETS * torch.get_num_threads()
    return stack.every_layer and x.is_cpu and x.shape[:-1].numel() * units >= _UNITS_TO_WALK * steps
