"""Which path a call takes, what `explain` says of it, and what happens when a kernel fails its first use."""

import copy
import os
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn

from prescient_fast import LSTM, LSTMCell, convert, explain
from prescient_fast.errors import UserError
from prescient_fast.nn.parity import lstm_errors
from prescient_fast.ops import first_use, lstm_fused, lstm_route
from prescient_fast.ops.precision import strict_fp32
from tests.accuracy import assert_accurate, lstm_case
from tests.emulator import emulated_gpu
from tests.nn.test_lstm_compatibility import Encoder


@pytest.fixture
def unchecked(monkeypatch):
    """As in a new process."""
    monkeypatch.setattr(first_use, "verdicts", {})
    monkeypatch.setattr(first_use, "_warned", set())
    monkeypatch.setattr(lstm_route, "routes", {})
    lstm_fused._layers.cache_clear()


@pytest.mark.parametrize(
    ("gpu", "batch", "hidden", "path"),
    [
        ("H100", 32, 64, "solo"),
        ("H100", 16, 256, "relay"),
        ("NVIDIA H100 80GB HBM3", 80, 1150, "hopper"),
        ("a100", 80, 1150, "portable"),
        ("T4", 32, 64, "torch"),
    ],
)
def test_explain_answers_for_a_gpu_that_is_not_there(gpu, batch, hidden, path):
    assert explain(LSTM(8, hidden), torch.zeros(20, batch, 8), gpu=gpu).startswith(f"{path}: ")


def test_explain_names_the_gpus_that_it_knows():
    with pytest.raises(UserError, match="H100"):
        explain(LSTM(5, 9), torch.zeros(9, 3, 5), gpu="Voodoo")


def test_only_resets_keep_a_narrow_layer_from_cudnn_where_tf32_is_forbidden():
    lstm, x = LSTM(5, 9), torch.zeros(9, 3, 5)
    with strict_fp32():
        assert "persistent" in explain(lstm, x, gpu="H100")
        assert explain(lstm, x, resets=torch.zeros(9, 3), gpu="H100").startswith("portable")


def test_products_that_would_sum_in_fp16_are_left_to_torch():
    lstm, x = LSTM(5, 9), torch.zeros(9, 3, 5)
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    try:
        assert explain(lstm, x, gpu="H100").startswith("torch: allow_fp16_accumulation")
        assert explain(lstm.bfloat16(), x.bfloat16(), gpu="H100").startswith("solo")
    finally:
        torch.backends.cuda.matmul.allow_fp16_accumulation = False


def test_explain_covers_a_whole_model_and_leaves_it_as_it_was():
    model, x = Encoder(), torch.randn(9, 3, 5)
    convert(model.lstm)
    lines = explain(model, x).splitlines()
    assert lines[0] == "lstm: torch: the tensors are on the cpu device" and "convert" in lines[1]
    assert model.lstm.training and not model.cell._forward_pre_hooks
    paths = [line.split(": ")[:2] for line in explain(convert(model), x, gpu="H100").splitlines()]
    assert paths == [["lstm", "solo"], ["cell", "step"]] and isinstance(model.cell, LSTMCell)


def test_explain_sees_the_weights_that_offloading_loads_for_the_call():
    lstm = LSTM(5, 9)
    loaded, forward = copy.deepcopy(lstm).state_dict(), lstm.to("meta").forward

    def offloaded(x):
        lstm.load_state_dict(loaded, assign=True)
        result = forward(x)
        lstm.to("meta")
        return result

    lstm.forward = offloaded
    assert explain(lstm, torch.zeros(9, 3, 5), gpu="H100").startswith("solo")


def test_a_first_use_leaves_the_random_state_alone(unchecked):
    lstm, x = LSTM(5, 9), torch.randn(9, 3, 5)
    before = torch.get_rng_state()
    with emulated_gpu(90):
        lstm(x)
    assert list(first_use.verdicts.values()) == [None, None] and torch.equal(torch.get_rng_state(), before)


def test_a_kernel_that_disagrees_gives_way_to_the_next(unchecked, monkeypatch):
    from prescient_fast.kernels.recurrence import Recurrence

    def spoiled(self, queue, exchanged, *arguments, call=Recurrence.__call__):
        call(self, queue, exchanged, *arguments)
        if self.chosen.tile.name == "solo" and self.backward:
            exchanged.mul_(1.2)

    monkeypatch.setattr(Recurrence, "__call__", spoiled)
    stock, x, state = lstm_case(8, 5, 9, 20, torch.bfloat16)
    with emulated_gpu(86), pytest.warns(UserWarning, match="solo kernel disagrees") as caught:
        assert_accurate(lstm_errors(stock, x, state))
        answer = explain(convert(stock), x, state)
    assert len(caught) == 1 and answer.startswith("portable") and "disagrees" in answer


def test_where_nothing_compiles_torch_runs_with_one_warning(unchecked, monkeypatch):
    from prescient_fast.kernels.launch import Launcher

    def refuse(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(Launcher, "__call__", refuse)
    with emulated_gpu(90), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for hidden in (9, 200):
            lstm, x = LSTM(5, hidden), torch.randn(9, 3, 5)
            assert torch.equal(lstm(x)[0], nn.LSTM.forward(lstm, x)[0])
        answer = explain(lstm, x)
    assert len(caught) == 1 and answer.startswith("torch") and "C compiler" in answer


def test_tritons_interpreter_runs_the_kernels_on_a_cpu():
    pytest.importorskip("triton")
    program = """import torch, prescient_fast
from prescient_fast.nn.parity import lstm_errors
from tests.accuracy import assert_accurate, lstm_case
for dtype, hidden, lengths in [(torch.float32, 9, None), (torch.float16, 70, [1, 3, 2])]:
    stock, x, state = lstm_case(3, 3, 5, hidden, dtype, lengths=lengths, bidirectional=bool(lengths))
    assert_accurate(lstm_errors(stock, x, state))
    print(prescient_fast.explain(prescient_fast.convert(stock), x).split(":")[0])"""
    environment = os.environ | {"TRITON_INTERPRET": "1", "PRESCIENT_BACKEND": "triton"}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment).split() == [b"portable"] * 2
    )
