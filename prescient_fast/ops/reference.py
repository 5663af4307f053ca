"""The operations in naive PyTorch: their specification, and their path for second derivatives."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.precision import at_least_fp32

State = tuple[Tensor, Tensor]  # h and c, each (batch, hidden)


class LayerWeights(NamedTuple):
    input: Tensor  # (4 * hidden, input)
    recurrent: Tensor  # (4 * hidden, hidden)
    input_bias: Tensor | None = None
    recurrent_bias: Tensor | None = None

    def to(self, dtype: torch.dtype) -> "LayerWeights":
        biases = [None if bias is None else bias.to(dtype) for bias in (self.input_bias, self.recurrent_bias)]
        return LayerWeights(self.input.to(dtype), self.recurrent.to(dtype), *biases)


def lstm_rows(
    x: Tensor,  # (rows, input), in the order of a PackedSequence
    batch_sizes: list[int],
    state: State,
    weights: LayerWeights,
) -> tuple[Tensor, Tensor, Tensor]:
    """Every row's h, then each sequence's last h and c."""
    dtype = at_least_fp32(x.dtype)
    weights, h, c = weights.to(dtype), state[0].to(dtype), state[1].to(dtype)
    outputs = []
    for from_input in F.linear(x.to(dtype), weights.input, weights.input_bias).split(batch_sizes):
        live = len(from_input)
        i, f, g, o = (from_input + F.linear(h[:live], weights.recurrent, weights.recurrent_bias)).chunk(4, 1)
        cell = f.sigmoid() * c[:live] + i.sigmoid() * g.tanh()
        outputs.append(o.sigmoid() * cell.tanh())
        h, c = torch.cat([outputs[-1], h[live:]]), torch.cat([cell, c[live:]])
    return torch.cat(outputs).to(x.dtype), h.to(state[0].dtype), c.to(state[1].dtype)


class Targets(NamedTuple):
    """Each row should put `1 - smoothing` on its word, and share the rest out as `spread` says."""

    words: Tensor  # (rows,) int64
    group_sizes: list[int]  # consecutive rows that share a bias
    smoothing: Tensor | None = None  # (rows,)
    spread: Tensor | None = None  # (vocabulary,), summing to 1


def row_losses(
    x: Tensor,  # (rows, width)
    weight: Tensor,  # (vocabulary, width)
    biases: Tensor,  # (groups, vocabulary)
    targets: Targets,
) -> Tensor:
    dtype = at_least_fp32(x.dtype)
    groups = zip(x.to(dtype).split(targets.group_sizes), biases.to(dtype), strict=True)
    surprisals = -torch.cat([F.linear(rows, weight.to(dtype), bias) for rows, bias in groups]).log_softmax(1)
    losses = surprisals.gather(1, targets.words[:, None])[:, 0]
    if targets.smoothing is None or targets.spread is None:
        return losses
    return losses + targets.smoothing * (surprisals @ targets.spread - losses)
