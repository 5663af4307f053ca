"""A layer's forward pass: stage, multiply the input, walk through time."""

from typing import Any

import torch
from torch import Tensor

from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.layer import Columns, Forward, Layer, Masks, Saved, Timeline, product, strides_of
from prescient_fast.kernels.recurrence import Recurrence
from prescient_fast.kernels.staging.blocks import weight_blocks
from prescient_fast.kernels.staging.forward import stage_forward
from prescient_fast.kernels.staging.peaks import peak_programs, weight_peaks
from prescient_fast.kernels.tile_rule import Pass
from prescient_fast.kernels.tiles import RelayTile


class ForwardPass:
    """All that depends on the layer's shape alone, worked out once."""

    def __init__(self, columns: Columns, chosen: Pass, dtype: torch.dtype, scaled: bool, saves: bool) -> None:
        self.columns, self.dtype, self.scaled, self.saves = columns, dtype, scaled, saves
        self.half = torch.float16 if scaled else dtype
        self.recurrence = Recurrence(chosen, Layer(columns.hidden, columns.directions, saves), backward=False)
        marks = isinstance(chosen.tile, RelayTile)
        self.stage = {run: Launcher(stage_forward, columns, marks, run) for run in (1, 2, 4, 8)}
        self.find_peaks = Launcher(weight_peaks, columns)
        self.weight_blocks, self.peak_programs = weight_blocks(columns), peak_programs(columns)

    def __call__(
        self,
        x: Tensor,  # (steps, batch, inputs) or (rows, inputs), with any strides
        resets: Tensor | None,  # (steps, batch), with any strides and dtype
        timeline: Timeline,
        initial: tuple[Any, Any],  # the whole stack's h and c, or two None
        parameters: list[Any],  # eight: see `stage_forward`
        masks: Masks,
        layer: int,
        results: tuple[Tensor, Tensor | None, Tensor, Tensor],  # `Forward`'s last four
    ) -> Saved:
        c, half, device, empty = self.columns, self.half, x.device, torch.empty
        rows, (table, order, steps, batch) = x.numel() // c.inputs, timeline
        operands = empty(rows, c.total, dtype=half, device=device)
        input_weights = empty(c.gates, c.terms, dtype=half, device=device)
        weights = empty(c.gates, c.width, dtype=half, device=device)
        bias = empty(c.gates, dtype=torch.float32, device=device)
        cs = empty(2 * batch + self.saves * rows, c.directions * c.width, dtype=torch.float32, device=device)
        words = self.recurrence.scratch_words(batch)
        scratch = empty(words, dtype=torch.int32, device=device) if words else None
        marks = None if resets is None else empty(rows, dtype=torch.int8, device=device)
        scales = peaks = None
        if self.scaled:
            scales = empty(1 + rows, 8, dtype=torch.float32, device=device)
            peaks = empty(2, self.peak_programs, dtype=torch.float32, device=device)
            self.find_peaks((self.peak_programs,), peaks, *parameters[:2], *parameters[4:6])

        run, *strides = strides_of(x, c.inputs)
        self.stage[run](
            (self.weight_blocks - -rows // c.block_rows,),
            operands, input_weights, weights, bias, scales, cs, marks, scratch, words, x, *strides,
            resets, *((0, 0) if resets is None else resets.stride()), *initial, *parameters, *masks,
            peaks, *timeline, rows, layer,
        )  # fmt: skip
        gates = product(
            operands.as_strided((rows, c.terms), (c.total, 1), c.width), input_weights.t(), self.dtype
        )
        tensors = Forward(gates, weights, bias, operands, scales, cs, *results)
        self.recurrence(
            operands, steps, batch, *tensors, scratch, marks, table, order, steps, batch, c.total, layer
        )
        return Saved(gates, input_weights, weights, operands, cs, scales, marks)
