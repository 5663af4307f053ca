import copy

import pytest
import torch
from torch import nn

from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.schedule import Schedule


def test_it_follows_torchs_adam_with_clipping_and_two_rates():
    torch.manual_seed(0)
    schedule = Schedule(l2=0.01, embedding_l2=0.1, warm_up=0, hold=0.999, average=0.25)
    ours, other, x = nn.Linear(5, 3), nn.Linear(5, 3), torch.randn(9, 5)
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer([Group(other), Group(ours, lr_scale=2)], schedule)
    groups = [
        {"params": [theirs.weight], "lr": 2 * schedule.rate, "weight_decay": 0.01},
        {"params": [theirs.bias], "lr": 2 * schedule.embedding_rate, "weight_decay": 0.1},
    ]
    stock, average = torch.optim.Adam(groups, betas=(0.3, 0.999)), 0
    for step, scalars in enumerate(optimizer.scalars(range(20), 1000), 1):
        stock.zero_grad()
        for model, size in [(ours, 1), (theirs, 1), (other, 1000)]:  # whose gradient must not clip ours
            (size * model(x)).square().sum().backward()
        optimizer.step(scalars)
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.25)
        stock.step()
        average += (theirs.weight.detach() - average) * min(1, 4 / step)
    with optimizer.averaged():
        torch.testing.assert_close(ours.weight, average)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_rate_warms_up_holds_and_falls():
    schedule = Schedule(beta1=0, warm_up=0.1, hold=0.4, floor=0.05)
    rates = Optimizer([Group(nn.Linear(1, 1))], schedule).scalars(range(100), 100)[:, 0]
    assert rates[[0, 4, 9, 39, 69, 99]].tolist() == pytest.approx([0.1, 0.5, 1, 1, 0.525, 0.05])
