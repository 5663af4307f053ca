"""What every way of running a stack of LSTM layers takes and gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

State = tuple[Tensor, Tensor]  # h and c, each (layers * directions, batch, width)


class LayerWeights(NamedTuple):
    """One direction of one layer, in torch's order."""

    input: Tensor  # (4 * hidden, input)
    recurrent: Tensor  # (4 * hidden, hidden)
    input_bias: Tensor | None = None
    recurrent_bias: Tensor | None = None
    projection: Tensor | None = None  # (proj_size, hidden); no kernel takes one


class Sequences(NamedTuple):
    """A batch. The state and `resets` are in the user's order, also where packing has sorted the rows."""

    x: Tensor  # (steps, batch, input) with any strides, or (rows, input) if packed
    batch_sizes: Tensor | None = None  # as in a PackedSequence
    order: Tensor | None = None  # its `sorted_indices`
    resets: Tensor | None = None  # (steps, batch) with any strides and dtype: 1 where a segment begins


class Stack(NamedTuple):
    weights: list[LayerWeights]  # layer by layer, the forward direction and then the reverse
    directions: int
    dtype: torch.dtype  # of the products and the outputs; the input, state and weights may be wider
    state_dtype: torch.dtype  # of the last state and the cells
    dropout: float = 0.0  # between layers
    weight_dropout: float = 0.0  # of the recurrent weights: DropConnect
    every_layer: bool = False  # return each layer's output and cells, and not just the last output


class StackResult(NamedTuple):
    outputs: tuple[Tensor, ...]  # before dropout, shaped like x but for the last axis: forward, then reverse
    cells: tuple[Tensor, ...]  # likewise; empty without `every_layer`
    last: State


class Call(NamedTuple):
    """All that the choice of kernel knows about a call."""

    steps: int
    batch: int
    inputs: int
    hidden: int
    layers: int
    directions: int
    dtype: torch.dtype
    tf32: bool  # fp32 whose products may be rounded to 11 bits
    gradients: bool
    packed: bool = False
    resets: bool = False
    every_layer: bool = False
    dropout: bool = False
    weight_dropout: bool = False
    reordered: bool = False  # packing has sorted the sequences
    wide_state: bool = False  # the state is fp32 and the products are not
    split: bool = False  # fp32 without TF32, whose operands may be split in two fp16; the route sets it

    @staticmethod
    def of(sequences: Sequences, stack: Stack, tf32: bool, gradients: bool) -> "Call":
        (x, sizes, order, resets), (inputs, recurrent, *_) = sequences, stack.weights[0]
        steps, batch = x.shape[:2] if sizes is None else (sizes.shape[0], int(sizes.numpy()[0]))
        layers = len(stack.weights) // stack.directions
        return Call(
            steps, batch, inputs.shape[1], recurrent.shape[1], layers, stack.directions, stack.dtype,
            tf32, gradients, sizes is not None, resets is not None, stack.every_layer,
            stack.dropout > 0 and layers > 1, stack.weight_dropout > 0, order is not None,
            stack.state_dtype != stack.dtype,
        )  # fmt: skip


def grouped(parameters: Sequence[Any], count: int) -> list[LayerWeights]:
    """torch's flat list of parameters as `count` sets: two matrices, both biases or none, any projection."""
    each = len(parameters) // count
    groups = [parameters[first : first + each] for first in range(0, len(parameters), each)]
    return [LayerWeights(*w) if each != 3 else LayerWeights(w[0], w[1], projection=w[2]) for w in groups]
