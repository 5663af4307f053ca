"""The launches that take one chunk of rows from its operands to its losses and gradients."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.gpu import INTERPRETER, aligned, cdiv
from prescient_fast.kernels.head import gradients
from prescient_fast.kernels.head.logits import head_exponentials_kernel, head_second_pass_kernel
from prescient_fast.kernels.head.losses import head_losses_kernel
from prescient_fast.kernels.head.product import head_product_kernel
from prescient_fast.kernels.head.rescale import head_rescale_kernel
from prescient_fast.kernels.head.tile import BAND, SIDE
from prescient_fast.kernels.launch import Launcher
from prescient_fast.ops.head_operands import Chunk, Operands
from prescient_fast.ops.head_pass import MB, SMALLEST_CHUNK, WORKSPACE, Wanted, rows_in_a_chunk
from prescient_fast.ops.head_reference import Targets
from prescient_fast.ops.small_kernels import launcher

_SLAB = 56 * MB  # of a product that is added to the weight's gradient
_WAVES = 4  # a product with few tiles has its terms shared out, until it fills the GPU this often
_COLLECT = Launcher(gradients.head_collect_kernel)


def sum_columns(width: int, groups: int, wanted: Wanted) -> tuple[int, int]:
    """Where the biases' gradients begin among the columns of the last product, and where they end."""
    start = 0 if wanted.weight is None else aligned(width, 16)
    return start, start + (0 if wanted.biases is None else aligned(2 * groups, 16))


class Pass:
    """Gathers the losses and gradients of its chunks, which should have `step` rows each."""

    def __init__(self, operands: Operands, targets: Targets, wanted: Wanted) -> None:
        self.operands, self.stores, x, tile = operands, any(wanted), operands.x, operands.tile
        self.twice = tile.scaled and not tile.split and wanted.biases is not None  # see the second pass
        optional = (None if tensor is None else tensor.contiguous() for tensor in targets[4:])
        self.row_weights, self.smoothing, self.spread = optional
        self.bias_start, self.columns = sum_columns(operands.width, operands.groups, wanted)
        self.losses = operands.floats(x.shape[0])
        self.dx = None if wanted.x is None else torch.empty_like(x, dtype=wanted.x)
        self.sums: Tensor | None = None  # with `units` for its columns, if there is only one chunk
        self.units: Tensor | None = None
        self.step = self._rows_at_once()

    def _rows_at_once(self) -> int:
        o, words = self.operands, self.operands.tiles * SIDE
        held = o.weight_halves.nbytes + 4 * words * self.columns
        held += self.dx.nbytes if self.dx is not None and self.dx.itemsize == 4 else 0
        halves = self.stores * words + o.depth + self.columns
        floats = o.depth + o.tiles * (2 + self.twice + (self.spread is not None))
        per_row = 2 * o.tile.halves * halves + 4 * floats
        if o.tile.split or held + o.rows * per_row > WORKSPACE:
            held += _SLAB
        return rows_in_a_chunk(o.rows, max(WORKSPACE - held, SMALLEST_CHUNK) // per_row, SIDE)

    def add(self, chunk: Chunk) -> None:
        o, height = self.operands, chunk.height
        exps = o.halves(height, o.tiles * SIDE) if self.stores else None
        factors = o.floats(5, height) if self.stores else None
        statistics = o.floats(2 + (self.spread is not None), o.tiles, height)
        stored = None if exps is None or self.twice else o.blocks(exps, SIDE, SIDE)
        self._on_logits(head_exponentials_kernel, chunk, chunk.target_logits, self.spread, stored, statistics)
        launcher(head_losses_kernel, o.tile)(
            (height // BAND,), statistics, *chunk[3:], o.group_factors, self.row_weights, self.smoothing,
            self.losses, factors, o.largest, chunk.first, o.size, o.padded, o.tiles,
        )  # fmt: skip
        if exps is not None and factors is not None:
            self._add_gradients(chunk, exps, factors, statistics)

    def _on_logits(self, kernel: Any, chunk: Chunk, *arguments: Any) -> None:
        o = self.operands
        launcher(kernel, o.tile, num_warps=o.tile.warps)(
            (chunk.height // SIDE, o.tiles), *o.logit_arguments(chunk), chunk.words, *arguments,
            chunk.first, o.padded, o.vocabulary, o.depth,
        )  # fmt: skip

    def _add_gradients(self, chunk: Chunk, exps: Tensor, factors: Tensor, statistics: Tensor) -> None:
        o, height, twice, bands = self.operands, chunk.height, self.twice, chunk.height // BAND
        scaled = o.halves(height, self.columns) if self.columns else None
        units = o.floats(self.columns) if self.columns else None
        spans = 1 if twice else min(o.tiles, 16 if o.tile.narrow else 4)  # in bf16 most have nothing to do
        launcher(head_rescale_kernel, o.tile)(
            (bands, spans), factors, statistics, chunk.words, chunk.target_logits, self.spread,
            None if twice else exps, o.largest, o.x, scaled, units,
            chunk.first, o.size, o.padded, o.vocabulary, o.width, self.bias_start, self.columns,
        )  # fmt: skip
        bias_parts = o.floats(height // SIDE, o.tiles * SIDE) if twice else None
        if twice:
            stored = o.blocks(exps, SIDE, SIDE)
            self._on_logits(head_second_pass_kernel, chunk, factors, self.spread, stored, bias_parts)
        if scaled is not None and units is not None:
            self._add_sums(exps, scaled, units)
        parts = None if self.dx is None else self._product(exps, o.weight_halves, turned=False)
        bands, count = (0, 0) if parts is None else (bands, parts.numel() // (height * o.depth))
        if programs := bands + twice * o.tiles * o.groups:
            _COLLECT(
                (programs,), factors, o.units, parts, self.dx, bias_parts, self.sums if twice else None,
                bands, count, chunk.first, height, o.size, o.padded, o.tiles, o.width, o.depth,
                self.bias_start, self.columns,
            )  # fmt: skip

    def _add_sums(self, exps: Tensor, scaled: Tensor, units: Tensor) -> None:
        def product(exps: Tensor) -> Tensor:
            parts = self._product(exps, scaled, turned=True)
            return parts if parts.dim() == 2 else parts[0] if parts.shape[0] == 1 else parts.sum(0)

        if self.step >= self.operands.rows:
            self.sums, self.units = product(exps), units
            return
        if self.sums is None:  # not the first product itself, which a selective checkpoint may have kept
            self.sums = units.new_zeros(exps.shape[1], self.columns)
        slab = rows_in_a_chunk(self.sums.shape[0], _SLAB // (4 * self.columns), SIDE)
        for sums, own in zip(self.sums.split(slab), exps.split(slab, 1), strict=True):
            sums.addcmul_(product(own), units)  # not every `addmm` can add a half product to fp32

    def _product(self, a: Tensor, b: Tensor, turned: bool) -> Tensor:
        """`a @ b` or `a.T @ b` in fp32. For split operands it is a stack of parts that add up to that."""
        o, tile = self.operands, self.operands.tile
        if not tile.split:
            a = a.T if turned else a
            return a.float() @ b.float() if o.gpu == INTERPRETER else torch.mm(a, b, out_dtype=torch.float32)
        rows, terms, columns = a.shape[1] if turned else a.shape[0] // 2, b.shape[0] // 2, b.shape[1]
        grid = rows // SIDE, cdiv(columns, SIDE)
        each = cdiv(terms // SIDE, max(1, _WAVES * o.gpu.multiprocessors // (grid[0] * grid[1])))
        parts = o.floats(cdiv(terms // SIDE, each), rows, columns)
        launcher(head_product_kernel, turned, tile, num_warps=tile.warps)(
            (*grid, parts.shape[0]), o.blocks(a, *((tile.depth, SIDE) if turned else (SIDE, tile.depth))),
            o.blocks(b, tile.depth, SIDE), parts, a.stride(0), terms, each, columns,
        )  # fmt: skip
        return parts
