import copy

import pytest
import torch
from torch import nn

from prescient_fast.ops.adam import AdamConstants, AdamState, adam_update
from prescient_fast.study.settings import Schedule
from prescient_fast.study.training.optimiser import Member, Optimiser

CPU = torch.device("cpu")


def test_it_follows_torchs_adam_with_clipping_and_two_rates():
    torch.manual_seed(0)
    schedule = Schedule(l2=0.01, embedding_l2=0.1, warm_up=0, hold=0.999, average=0.25)
    ours, x = nn.Linear(5, 3), torch.randn(9, 5)
    theirs = copy.deepcopy(ours)
    optimiser = Optimiser([Member(ours, rate_factor=2)], schedule, CPU)
    groups = [
        {"params": [theirs.weight], "lr": 2 * schedule.rate, "weight_decay": 0.01},
        {"params": [theirs.bias], "lr": 2 * schedule.embedding_rate, "weight_decay": 0.1},
    ]
    stock, average = torch.optim.Adam(groups, betas=(0.3, 0.999)), 0
    for step, knobs in enumerate(optimiser.knob_table(range(20), 1000), 1):
        stock.zero_grad()
        for model in (ours, theirs):
            model(x).square().sum().backward()
        optimiser.knobs.copy_(knobs)
        torch.testing.assert_close(optimiser.step()[0], nn.utils.clip_grad_norm_(theirs.parameters(), 0.25))
        stock.step()
        average += (theirs.weight.detach() - average) * min(1, 4 / step)
    with optimiser.averaged():
        torch.testing.assert_close(ours.weight, average)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_rate_warms_up_holds_and_falls():
    schedule = Schedule(beta1=0, warm_up=0.1, hold=0.4, floor=0.05)
    rates = Optimiser([], schedule, CPU).knob_table(range(100), 100)[:, 0]
    assert rates[[0, 4, 9, 39, 69, 99]].tolist() == pytest.approx([0.1, 0.5, 1, 1, 0.525, 0.05])


@pytest.mark.parametrize("shape", [(1,), (37, 61)])
def test_the_kernel_is_as_close_to_fp64_as_the_reference(kernel_device, monkeypatch, shape):
    start, gradients = torch.randn(shape), torch.randn(4, *shape[::-1]) * 1e-3
    constants, table = (
        AdamConstants(0.01, 1e-4, 0.7, 1e-3),
        Optimiser([], Schedule(), CPU).knob_table(range(4), 4),
    )

    def updated(backend, dtype):
        monkeypatch.setenv("PRESCIENT_BACKEND", backend)
        weight = start.to(kernel_device, dtype, copy=True)
        state = AdamState(torch.zeros_like(weight), torch.zeros_like(weight), weight.clone())
        for gradient, knobs in zip(gradients.to(weight), table.to(weight), strict=True):
            adam_update(weight, gradient.t(), state, weight.new_tensor(0.5), knobs, constants)
        return [weight, *state]

    results = (
        updated("triton", torch.float32),
        updated("torch", torch.float32),
        updated("torch", torch.float64),
    )
    for ours, stock, exact in zip(*results, strict=True):
        assert (ours - exact).norm() <= max(2 * (stock - exact).norm(), 1e-6 * exact.norm())
