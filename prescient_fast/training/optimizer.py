"""Adam for several models side by side. Each is clipped on its own, and has a running average and a best."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from prescient_fast.ops.adam import AdamConstants, AdamState, adam_update
from prescient_fast.training.schedule import Schedule


class Group(NamedTuple):
    """A model whose trainable parameters no other group shares."""

    module: nn.Module
    lr_scale: float = 1.0


class _Parameter(NamedTuple):
    weight: nn.Parameter
    state: AdamState
    best: Tensor
    constants: AdamConstants


class Optimizer:
    def __init__(self, groups: Sequence[Group], schedule: Schedule) -> None:
        self.schedule = schedule
        self.groups = [list(_parameters(group, schedule)) for group in groups]
        self.parameters = [parameter for group in self.groups for parameter in group]
        self.device = self.parameters[0].weight.device

    def state_dict(self) -> dict[str, Tensor]:
        """Views of all that it keeps, weights included."""
        return {
            f"{group}.{number}.{name}": tensor
            for group, parameters in enumerate(self.groups)
            for number, (weight, state, best, _) in enumerate(parameters)
            for name, tensor in {"weight": weight.detach(), "best": best, **state._asdict()}.items()
        }

    def scalars(self, steps: range, total: int) -> Tensor:
        """(steps, 3): what changes from step to step. It is on the device, so one graph serves all."""
        schedule, count = self.schedule, torch.tensor(steps, dtype=torch.float64) + 1
        rising = count / total / schedule.warm_up
        falling = schedule.floor + (1 - schedule.floor) * (1 - count / total) / (1 - schedule.hold)
        lr = torch.minimum(rising, falling).clamp(max=1)
        share_of_average = (1 / (schedule.average * count)).clamp(max=1)
        scalars = lr / (1 - schedule.beta1**count), 1 / (1 - schedule.beta2**count), share_of_average
        return torch.stack(scalars, 1).to(self.device, torch.float32)

    def step(self, scalars: Tensor) -> None:
        """Use up the gradients. One that is not finite spoils the weights, which `is_finite` then shows."""
        for parameters in self.groups:
            grads = [parameter.weight.grad for parameter in parameters if parameter.weight.grad is not None]
            clip = (self.schedule.clip / nn.utils.get_total_norm(grads)).clamp(max=1)
            for (weight, state, _, constants), grad in zip(parameters, grads, strict=True):
                adam_update(weight, grad, state, clip, scalars, constants)
                weight.grad = None

    def is_finite(self) -> bool:
        return bool(nn.utils.get_total_norm([parameter.weight for parameter in self.parameters]).isfinite())

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the running averages in the weights' place for a while."""
        latest = [parameter.weight.detach().clone() for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.weight.detach().copy_(parameter.state.average)
        yield
        for parameter, weight in zip(self.parameters, latest, strict=True):
            parameter.weight.detach().copy_(weight)

    def keep_as_best(self, group: int) -> None:
        for parameter in self.groups[group]:
            parameter.best.copy_(parameter.state.average)

    def restore_best(self) -> None:
        for parameter in self.parameters:
            parameter.weight.detach().copy_(parameter.best)


def _parameters(group: Group, schedule: Schedule) -> Iterator[_Parameter]:
    for name, weight in group.module.named_parameters():
        if not weight.requires_grad:
            continue
        if weight.dim() == 1 or name in ("embedding", "decoder"):
            lr, l2 = schedule.embedding_rate, schedule.embedding_l2
        else:
            lr, l2 = schedule.rate, schedule.l2
        state = AdamState(torch.zeros_like(weight), torch.zeros_like(weight), weight.detach().clone())
        constants = AdamConstants(lr * group.lr_scale, l2, 1 - schedule.beta1, 1 - schedule.beta2)
        yield _Parameter(weight, state, weight.detach().clone(), constants)
