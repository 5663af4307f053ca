"""Stacks whose layers all run at once, as compiled for a GPU, against fp64 and against layers in turn."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import prescient_fast
from prescient_fast.gpu import KNOWN
from prescient_fast.kernels.layer import padded_width
from prescient_fast.kernels.tile_rule import choose_pass, group_count
from prescient_fast.kernels.wavefront import launches, rule
from prescient_fast.nn.parity import lstm_errors, relative_error
from prescient_fast.ops import first_use, lstm_route
from tests.accuracy import assert_accurate, lstm_case, uneven
from tests.emulator import emulated_gpu
from tests.kernels.test_budgets import cost, training_call
from tests.kernels.test_recurrences import with_resets
from tests.kernels.test_tiles import gpus

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
H100, RTX = KNOWN["H100"], KNOWN["RTX 3090"]
BOTH = {"wavefront_forward", "wavefront_backward"}
slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")


@pytest.fixture
def margin(monkeypatch):
    """Sets how much faster a wavefront must seem. At first, any stack that fits is one."""

    def set_margin(value):
        monkeypatch.setattr(rule, "_MARGIN", value)
        monkeypatch.setattr(lstm_route, "routes", {})

    set_margin(float("inf"))
    return set_margin


def walks_of(gpu):
    return {
        launch.name for launch in gpu.launches if launch.name.split("_")[0] in ("wavefront", "solo", "relay")
    }


def test_a_long_stack_is_a_wavefront_by_default_and_gives_the_same_bits_in_any_order_of_warps():
    case, runs = lstm_case(130, 3, 9, 20, BF16, num_layers=3), []
    for seed in range(3):
        with emulated_gpu(RTX, seed=seed) as emulated:
            runs.append(lstm_errors(*case))
            reason = prescient_fast.convert(copy.deepcopy(case[0])).explain(*case[1:])
    assert walks_of(emulated) == BOTH and reason.count("as a wavefront") == 2
    assert_accurate(runs[0])
    assert runs[0] == runs[1] == runs[2]


def whole_case(hidden, dtype=FP32, layers=3):
    """Packed, with every layer's results: one compiled variant serves all the tests that use it."""
    return lstm_case(11, 5, 9, hidden, dtype, lengths=[11, 1, 4, 9, 8], num_layers=layers)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("hidden", [20, 200], ids=["solo", "relay"])
def test_packed_fp32_with_resets_and_every_layers_results(margin, hidden, seed):
    with emulated_gpu(H100, seed=seed) as emulated:
        assert_accurate(lstm_errors(*whole_case(hidden), results=with_resets(torch.rand(11, 5) < 0.3)))
    assert walks_of(emulated) == BOTH


@pytest.mark.parametrize(("upstream", "weights"), [(1e-25, 1.0), (1e20, 1.0), (1.0, 1e-9)])
def test_fp32_keeps_its_range(margin, upstream, weights):
    stock, x, state = whole_case(20)
    stock.weight_ih_l1.data *= weights
    with emulated_gpu(H100):
        assert_accurate(
            lstm_errors(stock, x, state, upstream, with_resets(torch.zeros(11, 5, dtype=torch.bool)))
        )


@pytest.mark.parametrize("chosen", [[5], [2, 3], [0]], ids=["top cells", "output and bottom cells", "bottom"])
def test_a_loss_on_some_layers_results_only(margin, chosen):
    def results(*given):
        found = with_resets(torch.zeros(11, 5, dtype=torch.bool))(*given)
        return {name: found[name] for name in chosen}

    stock, x, state = whole_case(20)
    for name, weight in stock.named_parameters():
        weight.requires_grad = chosen != [0] or name.endswith("l0")
    with emulated_gpu(H100) as emulated:
        assert_accurate(lstm_errors(stock, x, state, results=results))
    assert walks_of(emulated) == BOTH


def test_a_nan_stays_in_its_sequence(margin):
    stock, x, state = whole_case(20)
    spoiled = torch.cat([torch.arange(size) for size in x.batch_sizes]) == 2
    x.data[spoiled] = torch.nan
    leaves = [t.requires_grad_() for t in (x.data, *state)]
    with emulated_gpu(H100):
        found = with_resets(torch.zeros(11, 5, dtype=torch.bool))(prescient_fast.convert(stock), x, state)
        results = list(found.values())
        gradient = torch.autograd.grad(results, leaves, [torch.ones_like(t) for t in results])[0]
    for rows in (results[2], gradient):
        assert rows.isnan().any(1).tolist() == spoiled.tolist()


@pytest.mark.parametrize("dtype", [FP32, pytest.param(FP16, marks=slow)])
def test_dropout_and_frozen_layers_give_what_layers_in_turn_do(margin, dtype):
    stock, x, _ = lstm_case(9, 40, 9, 37, dtype, num_layers=2, dropout=0.4, bias=False)
    lstm = prescient_fast.convert(stock)
    trained = [lstm.weight_ih_l0, lstm.weight_hh_l0]
    lstm.weight_ih_l1.requires_grad = lstm.weight_hh_l1.requires_grad = False

    few = H100._replace(multiprocessors=42)  # so that a feeder takes several blocks

    def run():
        torch.manual_seed(1)
        with emulated_gpu(few) as emulated:
            y = lstm(x)[0]
            gradients = torch.autograd.grad(y.square().sum(), trained)
        return walks_of(emulated), y, *gradients

    together = run()
    margin(0)
    in_turn = run()
    assert (together[0], in_turn[0]) == (BOTH, {"solo_forward", "solo_backward"})
    assert max(map(relative_error, together[1:], in_turn[1:])) < 2e-3


def test_without_gradients(margin):
    stock, x, state = lstm_case(9, 3, 9, 20, BF16, num_layers=2)
    with torch.no_grad():
        exact = stock.double()(x.double(), [part.double() for part in state])
        with emulated_gpu(RTX) as emulated:
            ours = prescient_fast.convert(stock.to(BF16))(x, state)
    assert walks_of(emulated) == {"wavefront_forward"}
    assert max(map(relative_error, (ours[0], *ours[1]), (exact[0], *exact[1]))) < 2**-7


def test_a_wavefront_that_fails_its_first_use_leaves_the_layers_to_run_in_turn(margin, monkeypatch):
    monkeypatch.setattr(launches.Wavefront, "backward", lambda *_: None)
    monkeypatch.setattr(first_use, "verdicts", {})
    monkeypatch.setattr(first_use, "_warned", set())
    with emulated_gpu(RTX) as emulated, pytest.warns(match="the wavefront kernel disagrees"):
        assert_accurate(lstm_errors(*lstm_case(9, 3, 9, 20, BF16, num_layers=3)))
    assert walks_of(emulated) == {"solo_forward", "solo_backward"}


def test_a_forecaster_takes_one_launch_for_each_walk_and_no_product_between_its_layers():
    count = cost(training_call(96, 64, 8, 64, FP32, num_layers=2))
    assert [name for name in count.launched if "wavefront" in name] == sorted(BOTH, reverse=True)
    assert count.launches <= 16 and count.launched.count("mm") == 4


@settings(max_examples=300)
@given(
    st.integers(1, 3000), st.integers(1, 100), st.integers(1, 800), st.integers(1, 10), st.booleans(), gpus
)
def test_every_program_is_resident(steps, batch, hidden, layers, backward, gpu):
    in_turn = choose_pass(batch, padded_width(hidden), 1, 2, backward, gpu)
    if chosen := rule.choose_wavefront(in_turn, steps, batch, hidden, layers, backward, gpu):
        tile, feeding = chosen.tile, -(-(layers - 1) * chosen.feeders // chosen.tile.programs)
        assert layers > 1 and chosen.feeders > 0
        assert (layers * group_count(tile, batch, 1) + feeding) * tile.programs <= gpu.multiprocessors


@pytest.mark.parametrize(
    "shape", [(12, 8, 64, 2), (200, 256, 128, 2), (35, 20, 650, 2), (20_000, 32, 128, 2)], ids=str
)
def test_a_stack_too_short_too_large_or_too_costly_in_memory_runs_in_turn(shape):
    in_turn = choose_pass(shape[1], padded_width(shape[2]), 1, 2, False, H100)
    assert rule.choose_wavefront(in_turn, *shape, False, H100) is None


@slow
@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize(
    ("gpu", "batch", "hidden", "layers"),
    [
        (H100, 64, 64, 2), (H100, 150, 128, 3), (H100, 32, 256, 2), (H100, 8, 512, 3), (H100, 4, 650, 2),
        (RTX, 7, 300, 2), (KNOWN["A100"], 9, 101, 8),
    ],
)  # fmt: skip
def test_real_sizes(margin, gpu, batch, hidden, layers, dtype):
    with emulated_gpu(gpu, seed=batch) as emulated:
        assert_accurate(
            lstm_errors(*lstm_case(10, batch, 40, hidden, dtype, "cpu", uneven(10, batch), num_layers=layers))
        )
    assert walks_of(emulated) == BOTH
    assert max(launch.spilled for launch in emulated.launches) <= 256
