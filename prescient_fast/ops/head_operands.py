"""The output layer and its input as the kernels read them, a chunk at a time."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from prescient_fast.gpu import INTERPRETER, aligned, describe
from prescient_fast.kernels.head.operands import head_operands_kernel, head_ranges_kernel
from prescient_fast.kernels.head.tile import BAND, RANGE_PARTS, SIDE, choose_tile
from prescient_fast.kernels.launch import Launcher
from prescient_fast.ops.head_reference import IGNORE, Targets, check_range
from prescient_fast.ops.small_kernels import launcher

_RANGES = Launcher(head_ranges_kernel, num_warps=8)


class Chunk(NamedTuple):
    first: int  # of the padded rows
    height: int
    x: Tensor  # (halves * height, depth)
    words: Tensor  # (height,), like the next two
    target_logits: Tensor
    row_sizes: Tensor


class Operands:
    def __init__(
        self, x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets | None, precision: str
    ) -> None:
        gpu = describe(x.device)
        assert gpu is not None
        if gpu == INTERPRETER and targets is not None:  # elsewhere a kernel asserts it
            check_range(targets, weight.shape[0])
        self.gpu, tile = gpu, choose_tile(precision, gpu)
        self.x, self.weight, self.tile = x.contiguous(), weight.contiguous(), tile
        words, group_weights, *rest = (None, (1.0,), "sum", IGNORE) if targets is None else targets[:4]
        self.targets = None if words is None else words.contiguous(), tuple(map(float, group_weights)), *rest
        self.biases = None if biases is None else biases.contiguous()
        self.vocabulary, self.width = weight.shape
        self.groups = len(group_weights)
        self.size = x.shape[0] // self.groups  # rows in a group
        self.padded, self.depth = aligned(self.size, SIDE), aligned(self.width, 16)
        self.rows, self.tiles = self.groups * self.padded, aligned(self.vocabulary, SIDE) // SIDE
        self.weight_halves = self.halves(self.tiles * SIDE, self.depth)
        self.units, self.largest = self.floats(2), self.floats(2)
        self.group_factors = self.floats(self.groups, 2)
        self.ranges = self.floats(2, RANGE_PARTS) if tile.scaled else None
        if tile.scaled:
            _RANGES((RANGE_PARTS,), self.x, self.weight, self.ranges, x.numel(), weight.numel())

    def floats(self, *shape: int) -> Tensor:
        return self.x.new_empty(shape, dtype=torch.float32)

    def halves(self, rows: int, columns: int) -> Tensor:
        return self.x.new_empty((self.tile.halves * rows, columns), dtype=self.tile.dtype)

    def blocks(self, matrix: Tensor, rows: int, columns: int) -> Any:
        return TensorDescriptor.from_tensor(matrix, [rows, columns]) if self.tile.descriptors else matrix

    def logit_arguments(self, chunk: Chunk) -> tuple[Any, ...]:
        """The first arguments of a kernel that calls `logits_tile`."""
        x, weight = (self.blocks(matrix, SIDE, self.tile.depth) for matrix in (chunk.x, self.weight_halves))
        return x, weight, self.biases, self.units

    def chunk(self, first: int, most: int) -> Chunk:
        """The first chunk's launch also makes the weights and the groups ready."""
        height, (words, group_weights, reduction, ignored) = min(most, self.rows - first), self.targets
        own_words, x = self.x.new_empty(height, dtype=torch.int32), self.halves(height, self.depth)
        chunk = Chunk(first, height, x, own_words, self.floats(height), self.floats(height))
        launcher(head_operands_kernel, self.tile, debug=True, sanitize_overflow=False)(
            (height // BAND + (0 if first else self.groups + self.tiles * SIDE // BAND),),
            self.x, self.weight, self.biases, words, self.ranges, x, self.weight_halves, *chunk[3:],
            self.units, self.largest, self.group_factors, group_weights,
            first, height, self.size, self.padded, self.vocabulary, self.width, self.depth,
            ignored, int(reduction != "sum"), int(reduction == "mean or 0"),
        )  # fmt: skip
        return chunk
