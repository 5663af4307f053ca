"""One Adam update with L2 in the gradient, which also keeps a running average of the weights."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.backend import device_obstacle, use_kernel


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


@torch.no_grad()
def adam_update(
    weight: Tensor,  # contiguous fp32, like its state; changed in place
    gradient: Tensor,
    state: AdamState,
    clip: Tensor,  # (), multiplies the gradient
    knobs: Tensor,  # (3,): the schedule / (1 − β₁ᵗ), 1 / (1 − β₂ᵗ), and this step's share of the average
    constants: AdamConstants,
) -> None:
    """Whatever changes from step to step is read on the device, so that one CUDA graph serves every step."""
    if use_kernel(device_obstacle(weight.device)):
        from prescient_fast.kernels.adam import adam

        with torch.cuda.device_of(weight):
            adam((weight, gradient.contiguous(), *state), clip, knobs, constants)
        return
    rate_scale, second_scale, average_share = knobs.unbind()
    gradient = (gradient * clip).add_(weight, alpha=constants.l2)
    state.first.lerp_(gradient, constants.first_share)
    state.second.lerp_(gradient.square_(), constants.second_share)
    spread = (state.second * second_scale).sqrt_().add_(constants.epsilon)
    weight.addcdiv_(state.first * rate_scale, spread, value=-constants.rate)
    state.average.lerp_(weight, average_share)


class AdamSlot(NamedTuple):
    weight: Tensor  # contiguous, like its state; it may be a slice of a stacked parameter
    state: AdamState
    constants: AdamConstants
    model: int = 0  # counted from 0. The slots of one model are clipped together


class ClippedAdam:
    """Clips, updates and averages all the slots at once. It holds no state that needs saving."""

    def __init__(self, slots: Sequence[AdamSlot], max_norm: float) -> None:
        self.slots, self.max_norm = list(slots), max_norm
        self.models = 1 + max(slot.model for slot in slots)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], scalars: Tensor) -> Tensor:
        """Takes a gradient for each slot, and returns each model's gradient norm before clipping.

        `scalars` is (3,): the schedule / (1 − β₁ᵗ), 1 / (1 − β₂ᵗ), and this step's share of the average.
        It is read on the device, so that one CUDA graph serves every step.
        """
        pairs = list(zip(self.slots, gradients, strict=True))
        by_model = [[g for slot, g in pairs if slot.model == model] for model in range(self.models)]
        norms = torch.stack([torch.nn.utils.get_total_norm(own) for own in by_model])
        clips = (self.max_norm / norms).clamp(max=1)
        for slot, gradient in pairs:
            adam_update(slot.weight, gradient, slot.state, clips[slot.model], scalars, slot.constants)
        return norms
