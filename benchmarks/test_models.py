"""Whole fp32 models as their users call them: eager, with default settings, before and after `convert`.

A call is one batch, from its input through the loss to every parameter's gradient.
"""

import copy
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from benchmarks.harness import DEVICE, ON_GPU, Contender, worst_error
from prescient_fast import convert


class Task(NamedTuple):
    steps: int
    batch: int
    inputs: int
    hidden: int
    outputs: int
    layers: int = 1
    words: int = 0  # of its embedding, if it reads tokens
    bidirectional: bool = False
    packed: bool = False
    last_step: bool = False  # predicts once for a sequence


TASKS = {
    "forecaster": Task(96, 64, 8, 64, 24, layers=2, last_step=True),
    "classifier": Task(200, 64, 128, 128, 2, words=20_000, bidirectional=True, last_step=True),
    "policy": Task(16, 128, 256, 256, 6),
    "word model": Task(35, 20, 650, 650, 10_000, layers=2, words=10_000),
    "tagger": Task(40, 32, 100, 256, 17, layers=2, words=20_000, bidirectional=True, packed=True),
    "character model": Task(100, 64, 64, 512, 96, layers=3, words=96),
    "speech encoder": Task(400, 16, 80, 320, 32, layers=4, bidirectional=True, packed=True),
    "band splitter": Task(200, 600, 96, 192, 96, bidirectional=True),
}


class Model(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.task = task
        self.embedding = nn.Embedding(task.words, task.inputs) if task.words else nn.Identity()
        self.lstm = nn.LSTM(
            task.inputs, task.hidden, task.layers, batch_first=True, bidirectional=task.bidirectional
        )
        self.output = nn.Linear(task.hidden * (1 + task.bidirectional), task.outputs)

    def forward(self, x, lengths):
        x = self.embedding(x)
        if self.task.packed:
            x = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            y = pad_packed_sequence(self.lstm(x)[0], batch_first=True)[0]
        else:
            y = self.lstm(x)[0]
        return self.output(y[:, -1] if self.task.last_step else y.flatten(0, 1))


def work_of(model, x, lengths, targets):
    return lambda: torch.autograd.grad(F.cross_entropy(model(x, lengths), targets), list(model.parameters()))


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("model", TASKS if ON_GPU else ["forecaster", "policy", "tagger"])
def test_whole_models(measure, model, ours):
    task = TASKS[model]
    size = (task.batch, task.steps)
    x = torch.randint(task.words, size) if task.words else torch.randn(*size, task.inputs)
    lengths = torch.linspace(task.steps, task.steps // 4, task.batch).long()[torch.randperm(task.batch)]
    targets = torch.randint(task.outputs, (task.batch * (1 if task.last_step else task.steps),))
    network, x, targets = Model(task).to(DEVICE), x.to(DEVICE), targets.to(DEVICE)
    exact = work_of(copy.deepcopy(network).double(), x if task.words else x.double(), lengths, targets)()
    work = work_of(convert(network) if ours else network, x, lengths, targets)
    measure(model, Contender("as called, fp32", ours), work, worst_error(work(), exact))
