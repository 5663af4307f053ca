"""Running the same GPU work again without its Python and launch costs."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

WARM_UP_CALLS = 2  # compile kernels and create library handles, which a capture may not do


def replayable(step: Callable[[], None], changed: Sequence[Tensor]) -> Callable[[], None]:
    """`step` as a CUDA graph, or itself on a CPU.

    It must never wait for the device, and must keep its results in place in the tensors `changed`,
    which are handed back as they came.
    """
    device = changed[0].device
    if device.type != "cuda":
        return step
    with torch.cuda.device(device):
        before = [tensor.detach().clone() for tensor in changed]
        side = _side_stream(device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_CALLS):
                step()
        torch.cuda.current_stream().wait_stream(side)
        for tensor in changed:
            tensor.detach().copy_(before.pop(0))
        graph = torch.cuda.CUDAGraph()
        with _no_collecting(), torch.cuda.graph(graph, stream=side):
            step()
    return graph.replay


@contextmanager
def _no_collecting() -> Iterator[None]:
    """The collector might free an earlier graph, and that would invalidate the capture."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, since cuBLAS keeps a workspace for each stream that it meets."""
    return torch.cuda.Stream(device)
