"""Adam for several models side by side, each clipped on its own and each with a running average."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from prescient_fast.ops.adam import AdamConstants, AdamState, adam_update
from prescient_fast.study.settings import Schedule


class Member(NamedTuple):
    """One of the models that an experiment trains. No two share a parameter."""

    module: nn.Module
    rate_factor: float = 1.0


class Slot(NamedTuple):
    weight: nn.Parameter
    state: AdamState
    best: Tensor
    constants: AdamConstants


class Optimiser:
    def __init__(self, members: Sequence[Member], schedule: Schedule, device: torch.device) -> None:
        self.schedule = schedule
        self.slots = [list(_slots(member, schedule)) for member in members]
        self.knobs = torch.zeros(3, device=device)  # set to a row of `knob_table` before each step

    def tensors(self) -> dict[str, Tensor]:
        """All that it keeps, weights included."""
        return {
            f"{member}.{index}.{name}": tensor
            for member, slots in enumerate(self.slots)
            for index, slot in enumerate(slots)
            for name, tensor in {
                "weight": slot.weight.detach(),
                "best": slot.best,
                **slot.state._asdict(),
            }.items()
        }

    def knob_table(self, steps: range, total: int) -> Tensor:
        """`adam_update`'s knobs for each of `steps`, which count from 0."""
        schedule, count = self.schedule, torch.tensor(steps, dtype=torch.float64) + 1
        rising = count / total / schedule.warm_up
        falling = schedule.floor + (1 - schedule.floor) * (1 - count / total) / (1 - schedule.hold)
        rate = torch.minimum(rising, falling).clamp(max=1)
        share = (1 / (schedule.average * count)).clamp(max=1)
        knobs = rate / (1 - schedule.beta1**count), 1 / (1 - schedule.beta2**count), share
        return torch.stack(knobs, 1).to(self.knobs)

    def step(self) -> Tensor:
        """Use up the gradients, and return each member's norm before clipping."""
        norms = []
        for slots in self.slots:
            gradients = [slot.weight.grad for slot in slots if slot.weight.grad is not None]
            norms.append(nn.utils.get_total_norm(gradients))
            clip = (self.schedule.clip / norms[-1]).clamp(max=1)
            for slot, gradient in zip(slots, gradients, strict=True):
                adam_update(slot.weight, gradient, slot.state, clip, self.knobs, slot.constants)
                slot.weight.grad = None
        return torch.stack(norms)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the running averages in the weights' place for a while."""
        slots = [slot for slots in self.slots for slot in slots]
        latest = [slot.weight.detach().clone() for slot in slots]
        for slot in slots:
            slot.weight.detach().copy_(slot.state.average)
        yield
        for slot, weight in zip(slots, latest, strict=True):
            slot.weight.detach().copy_(weight)

    def keep_as_best(self, member: int) -> None:
        for slot in self.slots[member]:
            slot.best.copy_(slot.state.average)

    def restore_best(self) -> None:
        for slots in self.slots:
            for slot in slots:
                slot.weight.detach().copy_(slot.best)


def _slots(member: Member, schedule: Schedule) -> Iterator[Slot]:
    for name, weight in member.module.named_parameters():
        if not weight.requires_grad:
            continue
        if weight.dim() == 1 or name in ("embedding", "decoder"):
            rate, l2 = schedule.embedding_rate, schedule.embedding_l2
        else:
            rate, l2 = schedule.rate, schedule.l2
        state = AdamState(torch.zeros_like(weight), torch.zeros_like(weight), weight.detach().clone())
        constants = AdamConstants(rate * member.rate_factor, l2, 1 - schedule.beta1, 1 - schedule.beta2)
        yield Slot(weight, state, weight.detach().clone(), constants)
