"""fp32 without TF32, multiplied as a high and a low fp16: it must be as exact as torch's fp32."""

import copy

import pytest
import torch

import prescient_fast
from prescient_fast.gpu import KNOWN
from prescient_fast.nn.parity import _compare, _results
from prescient_fast.ops.precision import split_fp32, strict_fp32
from tests.accuracy import assert_accurate, lstm_case, uneven
from tests.emulator import emulated_gpu
from tests.kernels.test_recurrences import stretched, with_resets

H100, RTX = KNOWN["H100"], KNOWN["RTX 3090"]
pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")


@torch.no_grad()
def split_errors(stock, x, state, results=_results):
    exact = results(copy.deepcopy(stock).double(), x.double(), [part.double() for part in state])
    with strict_fp32(), split_fp32():
        runs = [results(module, x, state) for module in (prescient_fast.convert(copy.deepcopy(stock)), stock)]
    return _compare(*runs, exact)


@pytest.mark.parametrize(
    ("gpu", "batch", "hidden", "walks"),
    [
        (H100, 5, 140, 1),
        pytest.param(RTX._replace(multiprocessors=3), 3, 140, 9, id="one launch a step"),
        pytest.param(H100._replace(multiprocessors=16), 70, 500, 2, id="streamed", marks=pytest.mark.slow),
        pytest.param(H100, 80, 1150, 1, id="the poster's", marks=pytest.mark.slow),
    ],
)
def test_a_dense_layer_meets_the_accuracy_rule_in_any_order_of_warps(gpu, batch, hidden, walks):
    case, runs = lstm_case(9, batch, 70, hidden), []
    for seed in range(2):
        with emulated_gpu(gpu, seed=seed) as emulated:
            runs.append(split_errors(*case))
    launched = [launch.name for launch in emulated.launches]
    assert launched == ["weight_peaks", "stage_forward", "input_product", *["portable_forward"] * walks]
    assert_accurate(runs[0])
    assert runs[0] == runs[1]


@pytest.mark.parametrize("size", ["usual", "weights", "inputs", "state"])
def test_packed_in_both_directions_with_resets_and_cells_over_fp32s_range(size):
    case = stretched(size, *lstm_case(5, 5, 9, 140, lengths=uneven(5, 5), bidirectional=True))
    with emulated_gpu(RTX) as emulated:
        assert_accurate(split_errors(*case, with_resets(torch.rand(5, 5) < 0.3)))
    assert "input_product" in [launch.name for launch in emulated.launches]


def test_nothing_is_split_unasked_or_with_gradients():
    lstm, x = prescient_fast.LSTM(9, 140), torch.randn(9, 5, 9)
    with emulated_gpu(H100, execute=False), strict_fp32():
        with torch.no_grad():
            assert "a high and a low" not in lstm.explain(x)
        with split_fp32():
            assert "a high and a low" not in lstm.explain(x)
            with torch.no_grad():
                assert "a high and a low" in lstm.explain(x)


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "hidden"), [(1, 1150), (80, 1150), (400, 400), (20, 1500), (30, 5000)])
def test_real_sizes_meet_the_accuracy_rule_against_cudnn(batch, hidden, monkeypatch):
    monkeypatch.setenv("PRESCIENT_BACKEND", "triton")
    assert_accurate(split_errors(*lstm_case(70, batch, 400, hidden, device="cuda")))
