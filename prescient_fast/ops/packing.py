"""Row indices of a packed batch, whose rows are in time order with the longest sequence first."""

from typing import NamedTuple

import torch
from torch import Tensor


class Packing(NamedTuple):
    starts: Tensor  # (steps + 1,) int32: each step's first row, then the number of rows
    before: (
        Tensor  # (rows,): where the state before each row is, in a history that opens with the initial one
    )
    last: Tensor  # (batch,): each sequence's last row
    mirrored: Tensor  # (rows,): the row as far from its sequence's end as this one is from the start

    @staticmethod
    def of(batch_sizes: Tensor, device: torch.device) -> "Packing":
        starts = torch.cat([batch_sizes.new_zeros(1), batch_sizes.cumsum(0)])
        step = torch.repeat_interleave(batch_sizes)
        sequence = torch.arange(len(step), device=step.device) - starts[step]
        lengths = sequence.bincount()
        before = torch.where(step > 0, starts[step - 1] + len(lengths), 0) + sequence
        last = starts[lengths - 1] + sequence[: len(lengths)]
        mirrored = starts[lengths[sequence] - 1 - step] + sequence
        return Packing(*(t.to(device, non_blocking=True) for t in (starts.int(), before, last, mirrored)))
