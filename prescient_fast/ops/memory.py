"""How much memory a call takes."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch


def peak_bytes(work: Callable[[], Any], device: torch.device) -> int | None:
    """The most that the tensors made by `work` hold at one time, on a CUDA device or the CPU."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu":
        return None
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    results: Any = profile.kineto_results
    changes = sorted((e.start_ns(), e.nbytes()) for e in results.events() if e.name() == "[memory]")
    return max(accumulate((size for _, size in changes), initial=0))
