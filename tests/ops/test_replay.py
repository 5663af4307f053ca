"""Each CUDA graph has a stream of its own, and other threads may use the GPU while it is captured."""

import gc
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from prescient_fast.ops import replay


class Graph:
    pass


def test_a_stream_is_used_again_only_once_its_graph_is_gone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: object())
    monkeypatch.setattr(replay, "_idle_streams", defaultdict(list))
    graphs = [Graph() for _ in range(3)]
    first, second = (replay._own_stream(graph, "cuda:0") for graph in graphs[:2])
    del graphs[0]
    gc.collect()
    assert first is not second and replay._own_stream(graphs[-1], "cuda:0") is first


@pytest.mark.gpu
def test_a_thread_that_pins_memory_does_not_break_a_capture():
    total, held = torch.zeros(1, device="cuda"), []

    def step():
        total.add_(1)
        held.append(loader.submit(lambda: torch.zeros(2**22).pin_memory()).result())

    with ThreadPoolExecutor(1) as loader:
        replayed = replay.replayable(step, [total])
    replayed()
    assert total.item() == 1 and len(held) == replay.WARM_UP_CALLS + 1
