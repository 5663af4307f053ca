"""`compare` on the kinds of model that users have."""

import copy
import os
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from prescient_fast import LSTM, convert
from prescient_fast.nn import compare as comparing
from prescient_fast.nn.compare import compare
from prescient_fast.ops.memory import peak_bytes


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(comparing, "SECONDS", 0)


@dataclass
class Prediction:
    logits: torch.Tensor
    extras: dict


class Untidy(nn.Module):
    """Keeps its state with its history, makes fp32 tensors, draws from three generators, masks logits."""

    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(3, 8, 2, dropout=0.5), nn.LSTMCell(8, 8)
        self.norm, self.dropout, self.unused = nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(1, 1)
        self.state = None

    def forward(self, batch, scale=1.0):
        y, self.state = self.lstm(batch["x"].float(), self.state)
        noise = torch.randn(y.shape[1:]) * random.random() * np.random.rand()
        h, c = self.cell(self.dropout(self.norm(y[-1])), (torch.zeros(noise.shape), noise))
        return Prediction((h * scale).masked_fill(batch["mask"], -torch.inf), {"c": [c], "best": h.argmax(1)})


def batch():
    return {"x": torch.randn(4, 5, 3), "mask": torch.eye(5, 8, dtype=torch.bool)}


def assert_fp32_errors(result, gradients=True):
    for figures in result:
        assert 0 < figures.output_error < 1e-6
        assert 0 < figures.gradient_error < 1e-6 if gradients else figures.gradient_error is None


@pytest.mark.parametrize("converted", [False, True])
def test_it_leaves_everything_as_it_was(converted, capsys):
    model, given = convert(Untidy()) if converted else Untidy(), batch()
    model(given).extras["c"][0].sum().backward()
    classes, state = [type(module) for module in model.modules()], model.state
    tensors = [model.state_dict(), [p.grad for p in model.parameters()], given]
    before, environment = copy.deepcopy(tensors), dict(os.environ)
    generators = torch.get_rng_state(), random.getstate(), np.random.get_state()[1:3]

    result = compare(model, given, scale=2.0)

    torch.testing.assert_close(
        [model.state_dict(), [p.grad for p in model.parameters()], given], before, rtol=0, atol=0
    )
    assert [type(module) for module in model.modules()] == classes and model.state is state
    assert all(module.training for module in model.modules()) and dict(os.environ) == environment
    np.testing.assert_equal(
        (torch.get_rng_state().numpy(), random.getstate(), np.random.get_state()[1:3]),
        (generators[0].numpy(), *generators[1:]),
    )
    assert_fp32_errors(result)
    printed = capsys.readouterr().out
    assert "Untidy on the CPU, forward and backward" in printed and f"{result.speedup:.2f} times" in printed


def test_eval_mode_and_no_grad_compare_the_forward_pass(capsys):
    assert_fp32_errors(compare(Untidy().eval(), batch()), gradients=False)
    with torch.inference_mode():
        assert_fp32_errors(compare(Untidy(), batch()), gradients=False)
    printed = capsys.readouterr().out
    assert printed.count("forward only") == 2 and "gradient" not in printed


def test_a_bare_layer_on_a_packed_batch_with_a_state():
    packed = pack_sequence([torch.randn(n, 3) for n in (2, 5, 3)], enforce_sorted=False)
    state = tuple(torch.randn(2, 2, 3, 4, requires_grad=True))
    assert_fp32_errors(compare(nn.LSTM(3, 4, bidirectional=True), packed, state))


def test_errors_follow_the_dtype():
    result = compare(nn.LSTMCell(16, 16).bfloat16(), torch.randn(4, 16).bfloat16())
    assert all(1e-4 < figures.output_error < 2e-2 for figures in result)


def test_only_the_converted_side_runs_our_code(monkeypatch):
    """With a fault planted in it, which the figures must show."""
    forward = LSTM.forward
    monkeypatch.setattr(LSTM, "forward", lambda self, x: forward(self, x + 0.1))
    stock, converted = compare(LSTM(3, 4), torch.randn(5, 2, 3))
    assert stock.output_error < 1e-6 and converted.output_error > 1e-2


def test_peak_memory_counts_what_is_held_at_once():
    def work():
        for _ in range(3):
            torch.ones(1000) + torch.ones(1000)

    assert 12_000 <= peak_bytes(work, torch.device("cpu")) < 12_100


def test_a_function_is_refused():
    with pytest.raises(TypeError, match="Module"):
        compare(torch.relu, torch.ones(1))


@pytest.mark.gpu
def test_on_a_gpu():
    model, x = nn.LSTM(64, 256, 2, dropout=0.5).cuda(), torch.randn(20, 8, 64, device="cuda")
    before = torch.cuda.get_rng_state()
    for figures in compare(model, x):
        assert figures.peak_megabytes > 0 and 0 < figures.gradient_error < 2e-3
    assert torch.equal(torch.cuda.get_rng_state(), before)
