"""What is trained, one update of it, and one reading of held-out text."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from prescient_fast.gpu import on_gpu
from prescient_fast.model.stream import Carried, Columns
from prescient_fast.ops.overlap import overlapped_step
from prescient_fast.training.distributed import mean, world_size
from prescient_fast.training.optimizer import Optimizer
from prescient_fast.training.precision import half_precision

CHECK_STEPS = 256  # of held-out text, read at a time


class Losses(NamedTuple):
    total: Tensor  # to minimize
    parts: Tensor  # (models,), detached: the mean loss by which each of the optimizer's models is judged
    state: Carried


class Objective(nn.Module):
    """Called on a (steps + horizon, batch) window of tokens and a state, it gives `Losses`."""

    horizon: int = 1  # how far past a token its furthest target lies
    replayable: bool = True  # whether a CUDA graph may capture it

    def zero_state(self, batch: int) -> Carried:
        raise NotImplementedError


class Step:
    """One update. All that it reads and changes stays in place on the device, so it can be replayed."""

    def __init__(self, model: Objective, optimizer: Optimizer, length: int, batch: int) -> None:
        device, self.optimizer = optimizer.device, optimizer
        self.model = DistributedDataParallel(model.train()) if world_size() > 1 else model.train()
        self.window = torch.zeros(length + model.horizon, batch, dtype=torch.int64, device=device)
        self.scalars = torch.zeros(3, device=device)
        self.state = model.zero_state(batch)
        self.loss_sums = torch.zeros(len(optimizer.groups), device=device)
        # DistributedDataParallel needs each gradient from autograd, and overlaps its own work with the rest.
        self.overlaps = on_gpu(self.window) and world_size() == 1

    def __call__(self) -> None:
        _, parts, state = self._overlapped_passes() if self.overlaps else self._passes()
        self.optimizer.step(self.scalars)
        self.loss_sums.add_(parts)
        for name, value in state.items():
            self.state[name].copy_(value.detach())

    def _passes(self) -> Losses:
        with half_precision(self.window.device):
            losses: Losses = self.model(self.window, self.state)
        losses.total.backward()
        return losses

    def _overlapped_passes(self) -> Losses:
        """The last step's average, and then weights' gradients, run where a recurrence leaves room."""
        adam = self.optimizer.adam
        with overlapped_step(self.window) as overlap:
            if adam.lags:
                overlap.waiting.append(adam.catch_up)
            losses = self._passes()
        if overlap.found_room:
            adam.let_average_lag()
        return losses


def held_out_columns(text: np.ndarray, eos: int, batch_size: int, device: torch.device) -> Columns:
    return Columns(text, eos, min(batch_size, max(1, len(text) // CHECK_STEPS)), device)


@torch.no_grad()
def held_out_losses(model: Objective, columns: Columns) -> list[float]:
    """Each model's mean loss by a quick reading, in columns that start from zeros: for choices only."""
    state, totals, training = model.zero_state(columns.count), [], model.training
    model.eval()
    for _, window in columns.windows(CHECK_STEPS, model.horizon):
        with half_precision(columns.device):
            _, parts, state = model(window, state)
        totals.append(parts * (window[1 : len(window) - model.horizon + 1] >= 0).sum())
    model.train(training)
    return mean(torch.stack(totals).sum(0) / len(columns.text)).tolist()
