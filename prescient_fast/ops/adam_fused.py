"""Adam on the kernels: a table of every tensor's address, and three launches that read it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv
from prescient_fast.kernels import adam
from prescient_fast.ops.autograd import in_memory
from prescient_fast.ops.small_kernels import launcher

if TYPE_CHECKING:
    from prescient_fast.ops.adam import AdamSlot

_ADDRESSES_AT_ONCE = 256  # a launch's arguments are limited to 4 KB


class SlotTable:
    def __init__(self, slots: Sequence["AdamSlot"]) -> None:
        self.order = sorted(range(len(slots)), key=lambda number: slots[number].model)
        slots = [slots[number] for number in self.order]
        self.weights, self.models = [slot.weight for slot in slots], 1 + slots[-1].model
        self.addresses = [weight.data_ptr() for weight in self.weights]
        blocks = [cdiv(weight.numel(), adam.BLOCK.value) for weight in self.weights]
        rows = [
            (0, *(t.data_ptr() for t in (slot.weight, *slot.state)), slot.weight.numel(), slot.model, first)
            for slot, first in zip(slots, accumulate([0, *blocks[:-1]]), strict=True)
        ]
        counts = torch.tensor([slot.model for slot in slots]).bincount()
        self.device = self.weights[0].device
        self.slots = torch.tensor(rows, device=self.device)
        self.first_slots = torch.tensor(
            [0, *accumulate(counts.tolist())], dtype=torch.int32, device=self.device
        )
        self.slot_of_block = torch.repeat_interleave(torch.tensor(blocks, dtype=torch.int32)).to(self.device)
        self.constants = torch.tensor([s.constants for s in slots], dtype=torch.float32, device=self.device)
        self.parts = min(cdiv(sum(blocks), self.models), adam.MOST_PARTS.value)

    def is_current(self) -> bool:
        """False once a parameter's `data` has been replaced."""
        return self.addresses == [weight.data_ptr() for weight in self.weights]

    def step(
        self, gradients: Sequence[Tensor], scalars: Tensor, max_norm: float, owed: Tensor | None = None
    ) -> Tensor:
        """With `owed`, this step's share of the average is written there, and left to `average`."""
        *gradients, scalars = (
            in_memory(t).to(self.device, torch.float32).contiguous()
            for t in (*(gradients[n] for n in self.order), scalars)
        )
        for first in range(0, len(gradients), _ADDRESSES_AT_ONCE):
            addresses = tuple(t.data_ptr() | 1 for t in gradients[first : first + _ADDRESSES_AT_ONCE])
            launcher(adam.adam_addresses_kernel, num_warps=1)((1,), self.slots, first, addresses)
        squares, norms = scalars.new_empty(self.models, self.parts), scalars.new_empty(self.models)
        launcher(adam.adam_squares_kernel)((self.models, self.parts), self.slots, self.first_slots, squares)
        launcher(adam.adam_update_kernel, num_warps=8)(
            (self.slot_of_block.numel(),), self.slots, self.slot_of_block, self.constants, scalars,
            squares, norms, owed, self.parts, max_norm,
        )  # fmt: skip
        torch.autograd.graph.increment_version(self.weights)  # as any change in place would
        return norms

    def average(self, owed: Tensor) -> None:
        launcher(adam.adam_average_kernel, num_warps=8)(
            (self.slot_of_block.numel(),), self.slots, self.slot_of_block, owed
        )
