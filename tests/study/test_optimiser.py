import copy

import pytest
import torch
from torch import nn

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
