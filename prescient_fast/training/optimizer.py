"""Adam for several models side by side. Each is clipped on its own, and has a running average and a best."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from prescient_fast.ops.adam import AdamConstants, AdamSlot, AdamState, ClippedAdam
from prescient_fast.training.schedule import Schedule


class Group(NamedTuple):
    """A model whose trainable parameters no other group shares."""

    module: nn.Module
    lr_scale: float = 1.0


class Optimizer:
    def __init__(self, groups: Sequence[Group], schedule: Schedule) -> None:
        self.schedule = schedule
        self.groups = [list(_slots(number, group, schedule)) for number, group in enumerate(groups)]
        self.best = [[slot.weight.detach().clone() for slot in slots] for slots in self.groups]
        self.slots = [slot for slots in self.groups for slot in slots]
        self.adam, self.device = ClippedAdam(self.slots, schedule.clip), self.slots[0].weight.device

    def state_dict(self) -> dict[str, Tensor]:
        """All that it keeps, weights included. It is whole once `adam` has settled."""
        return {
            f"{group}.{number}.{name}": tensor.detach()
            for group, slots in enumerate(self.groups)
            for number, (slot, best) in enumerate(zip(slots, self.best[group], strict=True))
            for name, tensor in {"weight": slot.weight, "best": best, **slot.state._asdict()}.items()
        }

    def scalars(self, steps: range, total: int) -> Tensor:
        """(steps, 3): what changes from step to step. It is on the device, so one CUDA graph serves all."""
        schedule, count = self.schedule, torch.tensor(steps, dtype=torch.float64) + 1
        rising = count / total / schedule.warm_up
        falling = schedule.floor + (1 - schedule.floor) * (1 - count / total) / (1 - schedule.hold)
        lr = torch.minimum(rising, falling).clamp(max=1)
        share_of_average = (1 / (schedule.average * count)).clamp(max=1)
        scalars = lr / (1 - schedule.beta1**count), 1 / (1 - schedule.beta2**count), share_of_average
        return torch.stack(scalars, 1).to(self.device, torch.float32)

    def step(self, scalars: Tensor) -> None:
        """Use up the gradients. One that is not finite spoils the weights, which `is_finite` then shows."""
        self.adam.step([cast(Tensor, slot.weight.grad) for slot in self.slots], scalars)
        for slot in self.slots:
            slot.weight.grad = None

    def is_finite(self) -> bool:
        return bool(nn.utils.get_total_norm([slot.weight for slot in self.slots]).isfinite())

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the running averages in the weights' place for a while."""
        self.adam.settle()
        latest = [slot.weight.detach().clone() for slot in self.slots]
        self._set_weights([slot.state.average for slot in self.slots])
        yield
        self._set_weights(latest)

    def keep_as_best(self, group: int) -> None:
        self.adam.settle()
        for best, slot in zip(self.best[group], self.groups[group], strict=True):
            best.copy_(slot.state.average)

    def restore_best(self) -> None:
        self._set_weights([best for group in self.best for best in group])

    def _set_weights(self, weights: Sequence[Tensor]) -> None:
        for slot, weight in zip(self.slots, weights, strict=True):
            slot.weight.detach().copy_(weight)


def _slots(number: int, group: Group, schedule: Schedule) -> Iterator[AdamSlot]:
    for name, weight in group.module.named_parameters():
        if not weight.requires_grad:
            continue
        if weight.dim() == 1 or name in ("embedding", "decoder"):
            lr, l2 = schedule.embedding_rate, schedule.embedding_l2
        else:
            lr, l2 = schedule.rate, schedule.l2
        state = AdamState(torch.zeros_like(weight), torch.zeros_like(weight), weight.detach().clone())
        constants = AdamConstants(lr * group.lr_scale, l2, 1 - schedule.beta1, 1 - schedule.beta2)
        yield AdamSlot(weight, state, constants, number)
