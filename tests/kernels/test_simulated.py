"""The kernels that wait for each other, with all their programs running at once on the CPU."""

import pytest
import torch

import prescient_fast
from prescient_fast.kernels.tiles import Gpu
from prescient_fast.nn.parity import lstm_errors
from tests.accuracy import assert_accurate, assert_lstm_accurate, lstm_case, uneven
from tests.kernels.simulator import simulating

SMALL_AMPERE, SMALL_HOPPER = Gpu(80, 17, 99 * 1024), Gpu(90, 17, 227 * 1024)
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("gpu", "path", "batch", "hidden", "dtype", "packed"),
    [
        (SMALL_AMPERE, "portable", 19, 70, torch.float32, True),
        (SMALL_AMPERE, "portable", 300, 70, torch.bfloat16, False),  # two launches
        (SMALL_HOPPER, "hopper", 19, 250, torch.bfloat16, False),
        (SMALL_HOPPER, "hopper", 83, 250, torch.float16, True),  # three chains, two launches
        pytest.param(
            Gpu(90, 40, 227 * 1024), "hopper", 100, 256, torch.float16, True, marks=slow
        ),  # two blocks
        pytest.param(Gpu(90, 132, 227 * 1024), "hopper", 80, 400, torch.bfloat16, False, marks=slow),
        pytest.param(Gpu(90, 132, 227 * 1024), "hopper", 80, 1150, torch.bfloat16, False, marks=slow),
    ],
)
def test_persistent_kernels_meet_the_accuracy_rule(gpu, path, batch, hidden, dtype, packed):
    stock, x, state = lstm_case(4, batch, 7, hidden, dtype, lengths=uneven(4, batch) if packed else None)
    with simulating(gpu):
        explanation = prescient_fast.explain(prescient_fast.LSTM(7, hidden, dtype=dtype), x)
        assert explanation.startswith(path) and "one launch a step" not in explanation
        assert_accurate(lstm_errors(stock, x, state))


def test_hopper_inference_gives_what_training_gives():
    stock, x, state = lstm_case(3, 5, 7, 250, torch.bfloat16)
    lstm = prescient_fast.convert(stock)
    with simulating(SMALL_HOPPER):
        trained = lstm(x, state)
        with torch.no_grad():
            torch.testing.assert_close(lstm(x, state), trained, rtol=0, atol=0)


def test_bf16_keeps_a_forget_gate_near_one_and_gradients_of_any_size():
    stock, x, state = lstm_case(150, 2, 4, 8, torch.bfloat16)
    stock.bias_hh_l0.data[8:16] = 7  # f = 0.999, which bf16 rounds to 1
    with simulating(SMALL_AMPERE):
        for upstream in (1e-12, 1e6):
            errors = lstm_errors(stock, x, state, upstream)
            assert_accurate(errors)
            assert errors["d bias_hh_l0"].ours < 0.02


def test_a_gpu_too_small_for_the_grid_goes_step_by_step():
    with simulating(Gpu(90, 3, 99 * 1024)):
        assert_lstm_accurate(3, 35, 5, 200, torch.bfloat16, lengths=uneven(3, 35))
