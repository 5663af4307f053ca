"""Adam with clipping and L2 in the gradient, which also keeps a running average of the weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.backend import device_obstacle, use_kernel
from prescient_fast.ops.first_use import first_use_obstacle

if TYPE_CHECKING:
    from prescient_fast.ops.adam_fused import SlotTable

_WORTH_A_STREAM = 2**24  # weights, whose average takes about 35 microseconds of an H100


class AdamConstants(NamedTuple):
    rate: float
    l2: float
    first_share: float  # 1 − β₁
    second_share: float  # 1 − β₂
    epsilon: float = 1e-8


class AdamState(NamedTuple):
    first: Tensor
    second: Tensor
    average: Tensor


class AdamSlot(NamedTuple):
    weight: Tensor  # it may be a slice of a stacked parameter
    state: AdamState
    constants: AdamConstants
    model: int = 0  # counted from 0. The slots of one model are clipped together


class ClippedAdam:
    """Clips, updates and averages all the slots at once. Keep it as long as any CUDA graph of its step."""

    def __init__(self, slots: Sequence[AdamSlot], max_norm: float) -> None:
        self.slots, self.max_norm = list(slots), float(max_norm)
        if (models := {slot.model for slot in slots}) != set(range(max(len(models), 1))):
            raise ValueError("expected slots whose models are numbered from 0 without a gap")
        self.owed = torch.zeros((), dtype=torch.float32, device=self.slots[0].weight.device)
        self.lags = False
        self._table: SlotTable | None = None
        if not self._obstacle():
            self._fused()  # its copy to the device could not be captured

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], scalars: Tensor) -> Tensor:
        """Takes a gradient for each slot, and returns each model's gradient norm before clipping.

        `scalars` is (3,): the schedule / (1 − β₁ᵗ), 1 / (1 − β₂ᵗ), and this step's share of the average.
        It is read on the device, so that one CUDA graph serves every step.
        """
        for slot, gradient in zip(self.slots, gradients, strict=True):
            if gradient.shape != slot.weight.shape:
                raise ValueError(
                    f"expected a gradient of shape {tuple(slot.weight.shape)}, got {tuple(gradient.shape)}"
                )
        if self.lags:
            return self._fused().step(gradients, scalars, self.max_norm, self.owed)
        if use_kernel(self._obstacle()):
            return self._fused().step(gradients, scalars, self.max_norm)
        return reference(self.slots, gradients, scalars, self.max_norm)

    def let_average_lag(self) -> None:
        """From now on, if it pays, a step leaves its share of the average `owed`.

        Clipping needs every gradient, so the average is the one part that can run beside other work. While
        it `lags`, `catch_up` must come once before each step, and `settle` before the average is read.
        """
        if not self.lags and sum(slot.weight.numel() for slot in self.slots) >= _WORTH_A_STREAM:
            self.lags = use_kernel(self._obstacle())

    def catch_up(self) -> None:
        self._fused().average(self.owed)

    def settle(self) -> None:
        if self.lags:
            self.catch_up()
            self.owed.zero_()

    def _obstacle(self) -> str | None:
        device = self.slots[0].weight.device
        if obstacle := device_obstacle(device):
            return obstacle
        if self._table is None or not self._table.is_current():
            self._table = None
            tensors = (t for slot in self.slots for t in (slot.weight, *slot.state))
            if not all(
                (t.dtype, t.device) == (torch.float32, device) and t.is_contiguous() and t.numel()
                for t in tensors
            ):
                return "Adam's kernel takes contiguous fp32 tensors on one device"
        return first_use_obstacle("Adam", None, device, _check)

    def _fused(self) -> "SlotTable":
        from prescient_fast.ops.adam_fused import SlotTable

        if self._table is None or not self._table.is_current():
            self._table = SlotTable(self.slots)
        return self._table


def reference(
    slots: Sequence[AdamSlot], gradients: Sequence[Tensor], scalars: Tensor, max_norm: float
) -> Tensor:
    """On whole lists, as `torch.optim` works: Python's loop would outweigh many small tensors."""
    weights, states, constants, models = zip(*slots, strict=True)
    firsts, seconds, averages = zip(*states, strict=True)
    rates, l2s, first_shares, second_shares, epsilons = zip(*constants, strict=True)
    by_model: list[list[Tensor]] = [[] for _ in range(1 + max(models))]
    for model, norm in zip(models, torch._foreach_norm(list(gradients)), strict=True):
        by_model[model].append(norm)
    norms = torch.stack(torch._foreach_norm([torch.stack(own) for own in by_model]))
    clips, (rate_scale, second_scale, average_share) = (max_norm / norms).clamp(max=1).unbind(), scalars

    work = torch._foreach_mul(weights, l2s)
    torch._foreach_addcmul_(work, list(gradients), [clips[model] for model in models])
    torch._foreach_lerp_(firsts, work, first_shares)
    torch._foreach_mul_(work, work)
    torch._foreach_lerp_(seconds, work, second_shares)
    torch._foreach_copy_(work, seconds)
    torch._foreach_mul_(work, second_scale)
    torch._foreach_sqrt_(work)
    torch._foreach_add_(work, epsilons)
    torch._foreach_div_(work, -rate_scale)
    torch._foreach_addcdiv_(weights, firsts, work, rates)
    torch._foreach_lerp_(averages, weights, [average_share] * len(slots))
    return norms


def _check(generator: torch.Generator) -> tuple[list[tuple[Tensor, Tensor]], float]:
    from prescient_fast.ops.adam_fused import SlotTable

    def slots_of(values: Tensor) -> list[AdamSlot]:
        constants = AdamConstants(0.1, 0.1, 0.5, 0.1)
        return [AdamSlot(own[0], AdamState(*own[1:]), constants, n // 2) for n, own in enumerate(values)]

    start = torch.rand(3, 5, 2500, generator=generator, device=generator.device, dtype=torch.float32)
    gradients, scalars = list(start[:, 4]), start[0, 0, :3] + 0.1
    ours, lagging, theirs = (start[:, :4].clone() for _ in range(3))
    table, owed = SlotTable(slots_of(lagging)), start.new_zeros(())
    table.step(gradients, scalars, 30.0, owed)
    table.average(owed)
    norms = SlotTable(slots_of(ours)).step(gradients, scalars, 30.0)
    expected = reference(slots_of(theirs), gradients, scalars, 30.0)
    return [(norms, expected), (ours, theirs), (lagging, theirs)], 1e-5
