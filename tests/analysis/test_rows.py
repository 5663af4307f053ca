"""The extension and its reference, each against a loop that states what they should do."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prescient_fast.ops import extract, first_use
from prescient_fast.ops.extract import Spans, extension_obstacle, gather_rows
from prescient_fast.ops.extract_to_host import to_host
from tests.study.test_as_on_gpu import NoWaiting

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
LENGTHS = st.lists(st.integers(0, 9), min_size=1, max_size=6)
PATHS = [
    pytest.param((device, backend), id=f"{device}-{name}", marks=[pytest.mark.gpu] * (device == "cuda"))
    for device in ("cpu", "cuda")
    for name, backend in (("reference", "torch"), ("extension", "triton"))
]


@pytest.fixture(scope="class", params=PATHS)
def device(request):
    name, backend = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRESCIENT_BACKEND", backend)
        if backend == "triton":
            if extract._extension() is None:
                pytest.skip("the extension is not built")
            assert extension_obstacle(torch.device(name)) is None
            patch.delattr(extract, "reference_gather_rows")
        yield name


class TestEveryPath:
    @given(
        lengths=LENGTHS, width=st.integers(1, 70), window=st.integers(1, 12), order=st.permutations(range(3))
    )
    def test_windows_of_any_strides_fill_the_table(self, device, lengths, width, window, order):
        states = torch.randn(12, len(lengths), width + 2, device=device)
        states = states.permute(order).contiguous().permute(torch.tensor(order).argsort().tolist())[..., 2:]
        spans = Spans.end_to_end(torch.tensor(lengths))
        out = torch.full((sum(lengths), width), torch.nan, device=device)
        for first in range(0, 12, window):
            gather_rows(states[first : first + window], spans.after(first), out)
        assert torch.equal(out, torch.cat([states[:length, b] for b, length in enumerate(lengths)]))

    def test_casts_round_as_torch_does(self, device):
        values = torch.cat([torch.randn(500), torch.tensor([0, 1e-7, 7e4, torch.inf, torch.nan])])
        for source, target in itertools.product(FLOATS, FLOATS):
            states = values.to(device, source).view(5, 1, 101)
            out = torch.full((5, 101), torch.nan, device=device, dtype=target)
            gather_rows(states, Spans.end_to_end(torch.tensor([5])), out)
            torch.testing.assert_close(out, states[:, 0].to(target), rtol=0, atol=0, equal_nan=True)

    def test_nothing_is_written_outside_the_table(self, device):
        memory = torch.zeros(7, 1, device=device)
        spans = Spans(torch.tensor([-2]), torch.tensor([9]))
        gather_rows(torch.arange(9.0, device=device).view(9, 1, 1), spans, memory[2:5])
        assert memory.flatten().tolist() == [0, 0, 2, 3, 4, 0, 0]

    def test_tensors_that_do_not_fit_are_refused(self, device):
        states, spans = torch.ones(2, 2, 3, device=device), Spans.end_to_end(torch.tensor([2, 2]))
        for wrong in (torch.ones(4, 2), torch.ones(3, 4).T):
            with pytest.raises(ValueError, match=r"fit|contiguous"):
                gather_rows(states, spans, wrong.to(device))
        with pytest.raises(ValueError, match="starts and lengths"):
            gather_rows(states[:, :1], spans, torch.ones(4, 3, device=device))


def test_the_reference_never_waits_for_the_device(monkeypatch):
    monkeypatch.setenv("PRESCIENT_BACKEND", "torch")
    spans, rows = Spans.end_to_end(torch.tensor([3, 1])), torch.zeros(4, 1)
    states = torch.arange(6.0).view(3, 2, 1)
    with NoWaiting():
        gather_rows(states, spans, rows)
    assert rows.flatten().tolist() == [0, 2, 4, 1]


@pytest.mark.parametrize("faulty", [False, True])
def test_cuda_tensors_take_the_extension_once_it_has_agreed_with_the_reference(monkeypatch, recwarn, faulty):
    """The check itself runs on the host here, where the extension does the same job."""

    def on_the_host(name, variant, device, check):
        return first_use.first_use_obstacle(name, variant, torch.device("cpu"), check)

    if extract._extension() is None:
        pytest.skip("the extension is not built")
    monkeypatch.delenv("PRESCIENT_BACKEND", raising=False)
    monkeypatch.setattr(first_use, "verdicts", {})
    monkeypatch.setattr(first_use, "_warned", set())
    monkeypatch.setattr(extract, "first_use_obstacle", on_the_host)
    monkeypatch.setattr(extract, "_device_error", lambda index: None)
    if faulty:
        monkeypatch.setattr(extract._extension(), "gather_rows", lambda *_: None)
    obstacle = extension_obstacle(torch.device("cuda:0"))
    assert "extraction kernel disagrees" in obstacle if faulty else obstacle is None
    assert len(recwarn) == faulty


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_a_graph_replays_a_gather_larger_than_the_grid(monkeypatch, backend):
    monkeypatch.setenv("PRESCIENT_BACKEND", backend)
    states, out = torch.zeros(1100, 500, 3, device="cuda"), torch.zeros(550_000, 3, device="cuda")
    spans = Spans.end_to_end(torch.full((500,), 1100, device="cuda"))
    gather_rows(states, spans, out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gather_rows(states, spans, out)
    states.normal_()
    graph.replay()
    assert torch.equal(out, states.transpose(0, 1).flatten(0, 1))


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_results_reach_the_host_whole_and_in_order(name):
    sizes = [3, 400_000, 1, 900_000, 900_000, 5]
    results = ((n, {"h": torch.full((size, 4), n, device=name)}) for n, size in enumerate(sizes))
    seen = [
        (n, len(rows["h"]), bool((rows["h"] == n).all())) for n, rows in to_host(results, torch.device(name))
    ]
    assert seen == [(n, size, True) for n, size in enumerate(sizes)]
