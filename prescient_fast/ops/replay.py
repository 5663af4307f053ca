"""Running the same GPU work again without its Python and launch costs."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from prescient_fast.tapes.recorder import no_collecting

WARM_UP_CALLS = 2  # compile kernels and create library handles, which a capture may not do

_capturing = threading.Lock()  # a capture begins by waiting for the device, which would break another
_idle_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def replayable(step: Callable[[], None], changed: Sequence[Tensor]) -> Callable[[], None]:
    """`step` as a CUDA graph, or itself on a CPU.

    It must never wait for the device, and must keep its results in place in the tensors `changed`,
    which are handed back as they came.
    """
    device = changed[0].device
    if device.type != "cuda":
        return step
    with _capturing, torch.cuda.device(device):
        before = [tensor.detach().clone() for tensor in changed]
        graph = torch.cuda.CUDAGraph()
        side = _own_stream(graph, device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_CALLS):
                step()
        torch.cuda.current_stream().wait_stream(side)
        for tensor in changed:
            tensor.detach().copy_(before.pop(0))
        # In the global mode, a data loader that pins memory in its own thread would break the capture.
        with no_collecting(), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            step()
    return graph.replay


def _own_stream(graph: torch.cuda.CUDAGraph, device: torch.device) -> torch.cuda.Stream:
    """A stream that no other living graph was captured on.

    cuBLAS keeps a workspace for each stream, for good. Graphs that shared one could not run side by side,
    and a new stream for every graph would pile them up.
    """
    idle = _idle_streams[device]
    stream = idle.pop() if idle else torch.cuda.Stream(device)
    weakref.finalize(graph, idle.append, stream)
    return stream
