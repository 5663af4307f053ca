"""The loop, on models that only learn how often each word comes."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from prescient_fast.errors import UserError
from prescient_fast.training.batches import Batches
from prescient_fast.training.checkpoint import Checkpoint, Saved
from prescient_fast.training.loop import Losses, Objective, held_out_columns, train
from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.schedule import Schedule
from prescient_fast.training.step import held_out_losses

ZEROS, ONES, MOSTLY_ZEROS = np.zeros(100, int), np.ones(100, int), (np.arange(100) % 4 == 0).astype(int)


class Unigrams(Objective):
    def __init__(self, count):
        super().__init__()
        self.models = nn.ModuleList(nn.ParameterList([torch.zeros(2)]) for _ in range(count))

    def zero_state(self, batch):
        return {}

    def forward(self, window, state):
        words = window[1:].flatten()
        losses = torch.stack(
            [F.cross_entropy(logits.expand(len(words), 2), words) for (logits,) in self.models]
        )
        return Losses(losses.sum(), losses.detach(), state)


def trained(held_out, lr_scales=(1,), **options):
    model, columns = Unigrams(len(lr_scales)), held_out_columns(held_out, 0, 2, torch.device("cpu"))
    optimizer = Optimizer(list(map(Group, model.models, lr_scales)), Schedule(checks=20))
    histories = train(model, Batches([(ZEROS, 2)], 5, 40, 0), optimizer, Checkpoint(), columns, **options)
    return histories, held_out_losses(model, columns)


def test_models_side_by_side_learn_as_they_would_alone_and_each_keeps_its_best():
    (slow, fast), kept = trained(MOSTLY_ZEROS, [1, 10])
    assert slow == trained(MOSTLY_ZEROS)[0][0]
    assert fast["held_out"][-1] > min(fast["held_out"]) + 0.1
    assert kept == pytest.approx([min(slow["held_out"]), min(fast["held_out"])])


def test_a_model_that_training_only_harms_keeps_its_first_weights():
    (history,), (kept,) = trained(ONES, keep_start=True)
    assert kept == history["start"] == pytest.approx(math.log(2))
    assert trained(ONES)[1][0] > kept


def test_training_stops_at_its_goal_and_keeps_the_nearest_check():
    (whole,), _ = trained(ZEROS)
    goal = 0.8 * whole["held_out"][4] + 0.2 * whole["held_out"][5]
    (history,), (kept,) = trained(ZEROS, goal=goal)
    assert history["held_out"] == whole["held_out"][:6] and kept == pytest.approx(whole["held_out"][4])


def test_a_loss_that_is_huge_but_finite_stops_training():
    with pytest.raises(UserError, match="had diverged by step 2: lower its rates"):
        trained(ONES, [10**5])


def test_a_stage_is_computed_once_and_damage_that_keeps_its_size_is_noticed(tmp_path):
    stage, file = Checkpoint(tmp_path, "base"), tmp_path / "base.safetensors"
    stage.once(lambda: Saved({"loss": 1.5}, {"weight": torch.ones(9)}))
    assert stage.once(None).facts == {"loss": 1.5}
    whole = file.read_bytes()
    for damaged in (whole[:-2] + b"\0" + whole[-1:], whole.replace(b"1.5", b"1.6"), b"cut short"):
        file.write_bytes(damaged)
        with pytest.raises(UserError, match=r"base\.safetensors is damaged: delete it"):
            stage.once(None)
