"""The processes of one run: just this one, or those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from prescient_fast.ops.devices import choose_device

PATIENCE = timedelta(hours=24)  # the others wait while the leader alone evaluates


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        """The leader alone prints and writes."""
        return self.rank == 0

    def half_precision(self) -> torch.autocast:
        """bf16 products on a GPU that has them. Casts are not cached, as a graph must redo them."""
        enabled = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def wait(self) -> None:
        if self.size > 1:
            dist.barrier()

    def mean(self, values: Tensor) -> Tensor:
        """The mean over processes, which is the same on each, so that all decide alike."""
        values = values.clone()
        if self.size > 1:
            dist.all_reduce(values)
        return values / self.size

    def sharing_gradients(self, module: nn.Module) -> nn.Module:
        return DistributedDataParallel(module) if self.size > 1 else module


@contextmanager
def join_team(device_name: str) -> Iterator[Team]:
    """Under torchrun, each process takes the GPU of its local rank, counted from the one named."""
    size = int(os.environ["WORLD_SIZE"]) if dist.is_torchelastic_launched() else 1
    device = choose_device(device_name)
    if device.type == "cuda":
        device = choose_device(
            f"cuda:{(device.index or 0) + (int(os.environ['LOCAL_RANK']) if size > 1 else 0)}"
        )
        torch.cuda.set_device(device)
    if size == 1:
        yield Team(device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield Team(device, dist.get_rank(), size)
    finally:
        dist.destroy_process_group()
