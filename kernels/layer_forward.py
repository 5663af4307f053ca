"""A layer's forward pass: stage, multiply the input, walk through time."""

from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv
from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.launch_queue import Queue
from prescient_fast.kernels.layer import (
    Columns,
    Forward,
    Layer,
    Masks,
    Staged,
    Timeline,
    product,
    saved_regions,
    strides_of,
)
from prescient_fast.kernels.portable.product import input_product
from prescient_fast.kernels.recurrence import Recurrence
from prescient_fast.kernels.staging.blocks import weight_blocks
from prescient_fast.kernels.staging.forward import stage_forward
from prescient_fast.kernels.staging.peaks import peak_programs, weight_peaks
from prescient_fast.kernels.tile_rule import Pass
from prescient_fast.kernels.tiles import PortableTile, RelayTile


class ForwardPass:
    """All that depends on the layer's shape alone, worked out once."""

    def __init__(self, columns: Columns, chosen: Pass, dtype: torch.dtype, scaled: bool, saves: bool) -> None:
        self.columns, self.dtype, self.scaled = columns, dtype, scaled
        self.half = torch.float16 if scaled else dtype
        layer = Layer(columns.hidden, columns.directions, saves, columns.halves)
        self.recurrence = Recurrence(chosen, layer, backward=False)
        if isinstance(chosen.tile, PortableTile) and chosen.tile.split:
            tile = self.input_tile = chosen.tile.for_inputs
            self.split_product = Launcher(
                input_product, columns, tile, num_warps=tile.warps, num_stages=tile.stages
            )
        self.layout = lru_cache(64)(partial(saved_regions, columns, self.half, scaled, saves))
        marks = isinstance(chosen.tile, RelayTile)
        self.stagers = {run: Launcher(stage_forward, columns, marks, run) for run in (1, 2, 4, 8)}
        self.find_peaks = Launcher(weight_peaks, columns)
        self.weight_blocks, self.peak_programs = weight_blocks(columns), peak_programs(columns)

    def stage(
        self,
        queue: Queue,
        x: Tensor | None,  # (steps, batch, inputs) or (rows, inputs), with any strides; None if it is fed
        resets: Tensor | None,  # (steps, batch), with any strides and dtype
        timeline: Timeline,
        initial: tuple[Any, Any],  # the whole stack's h and c, or two None
        parameters: list[Any],  # eight: see `stage_forward`
        masks: Masks,
        results: tuple[Tensor, Tensor | None, Tensor, Tensor],  # `Forward`'s last four
    ) -> Staged:
        c, half, device, empty = self.columns, self.half, results[0].device, torch.empty
        rows, (_, _, steps, batch) = results[0].numel() // (c.directions * c.hidden), timeline
        operands = empty(rows, c.pitch, dtype=half, device=device)
        input_weights = empty(c.halves * c.gates, c.terms, dtype=half, device=device)
        layout = self.layout(rows, batch, resets is not None)
        arena, (weights, bias, scales, cs, marks, peaks) = queue.scratch(layout, device)
        words = self.recurrence.scratch_words(steps, batch)
        flags = empty(words, dtype=torch.int32, device=device) if words else None
        if self.scaled:
            queue.launch(self.find_peaks, self.peak_programs, 1, peaks, *parameters[:2], *parameters[4:6])

        run, *strides = (1, 0, 0, 1) if x is None else strides_of(x, c.inputs)
        queue.launch(
            self.stagers[run], self.weight_blocks + cdiv(rows, c.block_rows), 1,
            operands, input_weights, weights, bias, scales, cs, marks, flags, words, x, *strides,
            resets, *((0, 0) if resets is None else resets.stride()), *initial, *parameters, *masks,
            peaks, *timeline, rows, queue.layer,
        )  # fmt: skip
        gates = empty(rows, c.gates, dtype=self.dtype, device=device)
        if c.halves == 2:
            blocks = cdiv(rows, self.input_tile.rows) * c.gates // (4 * self.input_tile.units)
            queue.launch(self.split_product, blocks, 1, gates, operands, input_weights, rows)
        elif x is not None:
            inputs = operands.as_strided((rows, c.terms), (c.total, 1), c.width)
            # Selective checkpointing would keep a product's own result, which the recurrence overwrites.
            gates = product(inputs, input_weights.t(), self.dtype, gates)
        tensors = Forward(gates, weights, bias, operands, scales, cs, *results)
        return Staged(tensors, flags, marks, input_weights, arena)

    def walk(self, queue: Queue, staged: Staged, timeline: Timeline) -> None:
        tensors, flags, marks, _, _ = staged
        self.recurrence(
            queue, tensors.operands, *timeline[2:], *tensors, flags, marks, *timeline, self.columns.pitch,
            queue.layer,
        )  # fmt: skip
