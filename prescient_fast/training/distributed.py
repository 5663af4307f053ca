"""The processes of one run: just this one, or those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from prescient_fast.ops.devices import choose_device

TIMEOUT = timedelta(hours=24)  # the others wait while the main process alone evaluates


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_main() -> bool:
    """The main process alone prints and writes."""
    return rank() == 0


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()


def mean(values: Tensor) -> Tensor:
    """The mean over processes, which is the same on each, so that all decide alike."""
    values = values / world_size()
    if world_size() > 1:
        dist.all_reduce(values)
    return values


@contextmanager
def process_group(device_name: str) -> Iterator[torch.device]:
    """Yield this process's device. Under torchrun it is the local rank's GPU, counted from the one named."""
    several = dist.is_torchelastic_launched() and int(os.environ["WORLD_SIZE"]) > 1
    device = choose_device(device_name)
    if device.type == "cuda":
        local_rank = int(os.environ["LOCAL_RANK"]) if several else 0
        device = choose_device(f"cuda:{(device.index or 0) + local_rank}")
        torch.cuda.set_device(device)
    if several:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
    try:
        yield device
    finally:
        if several:
            dist.destroy_process_group()
