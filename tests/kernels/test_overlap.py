"""Work on a second stream gives the bits that it gives in line, however early or late it runs."""

import pytest
import torch
from torch import nn

import prescient_fast
from prescient_fast.gpu import KNOWN
from prescient_fast.kernels import overlap, stack_backward
from prescient_fast.ops.overlap import overlapped_step
from tests.accuracy import lstm_case, uneven
from tests.emulator import emulated_gpu
from tests.emulator.core import KernelFault

pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")


@pytest.fixture
def always(monkeypatch):
    """Call it, and no layer is too small to be worth a stream."""
    return lambda: monkeypatch.setattr(stack_backward, "_WORTH_A_STREAM", 0)


def on_the_side(gpu):
    return [launch.name for launch in gpu.launches if launch.stream]


def stack_case():
    stock, x, state = lstm_case(5, 5, 9, 20, lengths=uneven(5, 5), bidirectional=True, num_layers=3)
    lstm, leaves = prescient_fast.convert(stock), [t.requires_grad_() for t in (x.data, *state)]
    return lambda: torch.autograd.grad(lstm(x, state)[0].data.square().sum(), [*leaves, *lstm.parameters()])


@pytest.mark.parametrize("seed", [0, 1], ids=["late", "early"])
def test_a_layers_weight_gradients_run_beside_the_walk_of_the_layer_below(always, seed):
    gradients = stack_case()
    with emulated_gpu(90, seed=seed) as gpu:
        in_line = gradients()
        assert not on_the_side(gpu)
        always()
        for _ in range(2):  # the second time, kernels are given bare addresses
            gpu.launches.clear()
            assert all(map(torch.equal, gradients(), in_line))
    order = [(launch.name, launch.stream) for launch in gpu.launches]
    assert [order[at - 1] for at, (_, stream) in enumerate(order) if stream] == [("solo_backward", 0)] * 2


def test_a_walk_that_fills_the_gpu_has_nothing_beside_it(always):
    always()
    with emulated_gpu(KNOWN["H100"]._replace(multiprocessors=6)) as gpu:
        stack_case()()
    assert not on_the_side(gpu)


def test_an_error_still_waits_for_the_second_stream(always, monkeypatch):
    gradients, walks = stack_case(), []

    def beside(self, recurrence, original=overlap.Overlap.beside):
        original(self, recurrence)
        walks.append(recurrence)
        if len(walks) == 2:
            raise torch.OutOfMemoryError

    with emulated_gpu(90) as gpu:
        gradients()
        always()
        monkeypatch.setattr(overlap.Overlap, "beside", beside)
        with pytest.raises(torch.OutOfMemoryError):
            gradients()
    assert on_the_side(gpu) == ["finish"]


def test_the_emulator_finds_a_stream_that_nothing_waits_for(always, monkeypatch):
    always()
    monkeypatch.setattr(overlap.Overlap, "_join", lambda _: None)
    with pytest.raises(KernelFault, match="nothing waited"), emulated_gpu(90):
        stack_case()()
    overlap._side_stream.cache_clear()


def test_within_a_step_separate_modules_overlap_and_shared_or_derived_weights_get_all_their_gradient(always):
    first, shared, derived = (prescient_fast.LSTM(20, 20) for _ in range(3))
    nn.utils.parametrizations.weight_norm(derived, "weight_hh_l0")
    model, x = nn.ModuleList([first, shared, derived]), torch.randn(9, 3, 20)

    def backward():
        y = x
        for layer in (first, shared, derived, shared):
            y = layer(y)[0]
        y.square().sum().backward()

    with emulated_gpu(90) as gpu:
        backward()
        in_line = [parameter.grad for parameter in model.parameters()]
        model.zero_grad()
        always()
        with overlapped_step(x):
            backward()
    assert on_the_side(gpu) == ["finish"] * 2
    assert all(map(torch.equal, [parameter.grad for parameter in model.parameters()], in_line))
