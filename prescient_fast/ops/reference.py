"""The operations in naive PyTorch: their specification, and their path for second derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.precision import at_least_fp32
from prescient_fast.ops.stack import LayerWeights, Sequences, Stack, StackResult, State


def lstm_stack(
    sequences: Sequences,
    state: State | None,
    stack: Stack,
    masks: Sequence[Tensor | None] | None = None,
) -> StackResult:
    """`masks`: what each layer in turn keeps of its input and recurrent weights. Else they are drawn."""
    x, batch_sizes, order, resets = sequences
    sizes = [x.shape[1]] * len(x) if batch_sizes is None else batch_sizes.tolist()
    order = torch.arange(sizes[0], device=x.device) if order is None else order
    cuts = None if resets is None else (resets != 0)[:, order, None]
    dtype, directions = at_least_fp32(stack.dtype), stack.directions
    rows, outputs, cells, last = x.to(dtype).flatten(0, -2), [], [], []
    for layer in range(len(stack.weights) // directions):
        input_mask, weight_mask = masks[2 * layer : 2 * layer + 2] if masks else (None, None)
        rows, halves = _dropped(rows, stack.dropout if layer else 0.0, input_mask), []
        for reverse in range(directions):
            n = layer * directions + reverse
            given: list[Any] = [w if w is None else w.to(dtype) for w in stack.weights[n]]
            kept = None if weight_mask is None else weight_mask[reverse]
            given[1] = _dropped(given[1], stack.weight_dropout, kept)
            zeros = [rows.new_zeros(sizes[0], size) for size in (given[1].shape[1], len(given[1]) // 4)]
            h, c = zeros if state is None else (part[n, order].to(dtype) for part in state)
            *history, h, c = _walk(rows.split(sizes), h, c, LayerWeights(*given), cuts, bool(reverse))
            halves.append(history)
            last.append((h[order.argsort()], c[order.argsort()]))
        rows, cell = (torch.cat(parts, 1) for parts in zip(*halves, strict=True))
        outputs.append(rows.to(stack.dtype).unflatten(0, x.shape[:-1]))
        cells.append(cell.to(stack.state_dtype).unflatten(0, x.shape[:-1]))
    h, c = (torch.stack(parts).to(stack.state_dtype) for parts in zip(*last, strict=True))
    if stack.every_layer:
        return StackResult(tuple(outputs), tuple(cells), (h, c))
    return StackResult((outputs[-1],), (), (h, c))


def _walk(
    steps: Sequence[Tensor],
    h: Tensor,
    c: Tensor,
    weights: LayerWeights,
    cuts: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Every row's h and c, then each sequence's last."""
    hs, cs = list(steps), list(steps)
    for t in reversed(range(len(steps))) if reverse else range(len(steps)):
        live = len(steps[t])
        h_before, c_before = h[:live], c[:live]
        if cuts is not None and t + reverse < len(steps):  # a cut at t lies between the steps t - 1 and t
            crossing = torch.arange(live, device=h.device)[:, None] < len(steps[t + reverse])
            cut = cuts[t + reverse, :live] & crossing
            h_before, c_before = h_before.masked_fill(cut, 0), c_before.masked_fill(cut, 0)
        sums = F.linear(steps[t], weights.input, weights.input_bias)
        i, f, g, o = (sums + F.linear(h_before, weights.recurrent, weights.recurrent_bias)).chunk(4, 1)
        cs[t] = f.sigmoid() * c_before + i.sigmoid() * g.tanh()
        hs[t] = o.sigmoid() * cs[t].tanh()
        if weights.projection is not None:
            hs[t] = F.linear(hs[t], weights.projection)
        h, c = torch.cat([hs[t], h[live:]]), torch.cat([cs[t], c[live:]])
    return torch.cat(hs), torch.cat(cs), h, c


def _dropped(values: Tensor, share: float, kept: Tensor | None) -> Tensor:
    if kept is None:
        return F.dropout(values, share)
    return values * kept * (1 / (1 - share) if share < 1 else 0.0)
