"""Training with work on a second stream, in which the running average lags by a step."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import prescient_fast
from prescient_fast.kernels import stack_backward
from prescient_fast.ops import adam
from prescient_fast.ops.replay import WARM_UP_CALLS
from prescient_fast.training import loop
from prescient_fast.training.batches import Batches
from prescient_fast.training.checkpoint import Checkpoint
from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.schedule import Schedule

TEXT = np.arange(60) % 7


class TwoLayers(loop.Objective):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(prescient_fast.LSTM(20, 20) for _ in range(2))

    def zero_state(self, batch):
        return {}

    def forward(self, window, state):
        words = (window[..., None] == torch.arange(20, device=window.device)).float()
        loss = F.mse_loss(self.layers[1](self.layers[0](words[:-1])[0])[0].float(), words[1:])
        return loop.Losses(loss, loss.detach()[None], state)


def warmed_up(step, changed):
    """What capturing a graph does before it captures."""
    before = [tensor.clone() for tensor in changed]
    for _ in range(WARM_UP_CALLS):
        step()
    for tensor, value in zip(changed, before, strict=True):
        tensor.copy_(value)
    return step


def test_it_gives_the_weights_the_losses_and_the_checkpoint_of_training_in_line(
    kernel_device, monkeypatch, tmp_path
):
    def trained(name):
        torch.manual_seed(0)
        model, checkpoint = TwoLayers().to(kernel_device), Checkpoint(tmp_path, name, steps=4, seconds=0)
        optimizer = Optimizer([Group(model)], Schedule(checks=2, average=1.0))
        held_out = loop.held_out_columns(TEXT[:9], 0, 1, kernel_device)
        histories = loop.train(model, Batches([(TEXT, 3)], 9, 6, 0), optimizer, checkpoint, held_out)
        return optimizer.adam.lags, histories, model.state_dict(), dict(checkpoint.load().tensors)

    if kernel_device.type == "cpu":
        monkeypatch.setattr(loop, "replayable", warmed_up)
    in_line = trained("in line")
    monkeypatch.setattr(stack_backward, "_WORTH_A_STREAM", 0)
    monkeypatch.setattr(adam, "_WORTH_A_STREAM", 0)
    for _ in ("whole", "resumed from its checkpoint"):
        overlapped = trained("overlapped")
        assert (in_line[0], overlapped[0]) == (False, True) and in_line[1] == overlapped[1]
        torch.testing.assert_close(overlapped[2:], in_line[2:], rtol=0, atol=0)
