"""`step_stack` beside the reference, on the emulator or a GPU, and the rule that sends calls to it."""

import os
import subprocess
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves

from prescient_fast.gpu import KNOWN, pretending
from prescient_fast.kernels.step.tiles import forward_tile
from prescient_fast.nn.weight_drop import WeightDropLSTM
from prescient_fast.ops.first_use import relative_error
from prescient_fast.ops.reference import lstm_stack
from prescient_fast.ops.stack import Call, LayerWeights, Sequences, Stack
from prescient_fast.ops.step import step_obstacle, step_stack
from tests.emulator import counted, emulated_gpu

HALF = torch.float16
ROUNDING = 2**-9  # a few roundings to fp16


def case(steps, batch, layers=2, width=18, device="cpu", dtype=HALF, **options):
    """As in the language model: fp32 parameters and state, and a batch-first input of half precision."""

    def drawn(*shape):
        return torch.randn(shape, device=device)

    shapes = [(4 * width, width)] * 2 + [(4 * width,)] * 2
    weights = [LayerWeights(*(drawn(*shape) * width**-0.5 for shape in shapes)) for _ in range(layers)]
    x, state = drawn(batch, steps, width).to(dtype).transpose(0, 1), tuple(drawn(2, layers, batch, width))
    return Sequences(x), state, Stack(weights, 1, dtype, torch.float32, **options)


def assert_close(ours, expected):
    for value, right in zip(tree_leaves(ours), tree_leaves(expected), strict=True):
        assert (value.shape, value.dtype) == (right.shape, right.dtype)
        assert relative_error(value, right) <= ROUNDING


@pytest.mark.parametrize("batch", [1, 19])
@pytest.mark.parametrize("steps", [1, 2, 7])
def test_steps_layers_resets_and_cells(kernel_device, steps, batch):
    sequences, state, stack = case(steps, batch, device=kernel_device, every_layer=True)
    resets = (torch.rand(batch, steps, device=kernel_device) < 0.4).T
    state[0][:, resets[0]] = state[1][:, resets[0]] = torch.nan  # a reset forgets even this
    given = sequences._replace(resets=resets), state, stack
    before = [part.clone() for part in state]
    assert_close(step_stack(*given), lstm_stack(*given))
    torch.testing.assert_close(list(state), before, equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize("dropout", [0.0, 1.0])
def test_one_step_of_two_layers_with_gradients(kernel_device, dropout):
    sequences, state, stack = case(1, 19, device=kernel_device, dropout=dropout)
    leaves = [t.requires_grad_() for t in tree_leaves((sequences.x, state, stack.weights)) if t is not None]
    upstream = [torch.randn_like(t) for t in (sequences.x, *state)]

    def run(stack_of):
        results = tree_leaves(stack_of(sequences, state, stack))
        return results, torch.autograd.grad(results, leaves, upstream)

    assert_close(run(step_stack), run(lstm_stack))
    with torch.no_grad():
        assert_close(step_stack(sequences, state, stack), lstm_stack(sequences, state, stack))


def test_the_launches_and_calls_of_the_language_models_layer():
    sequences, state, _ = case(7, 19, layers=1)
    lstm, token, resets = WeightDropLSTM(18, 18), sequences.x[:1], torch.zeros(19, 7, dtype=torch.bool).T
    leaves = [t.requires_grad_() for t in (token, *state, *lstm.parameters())]
    with emulated_gpu(90, execute=False) as gpu, torch.autocast("cpu", HALF):
        with torch.no_grad(), counted(gpu) as count:
            lstm(token, state)
        assert count.launched == ["step_forward_kernel"] and count.calls <= 12
        with torch.no_grad(), counted(gpu) as count:
            lstm.states(sequences.x, state, resets=resets)
        assert count.launched == ["step_forward_kernel"] * 7 and count.calls <= 12
        with counted(gpu) as count:
            torch.autograd.grad(tree_leaves(lstm(token, state)), leaves, leaves[:3])
        assert count.launches == 3 and count.calls <= 20


TOKEN = Call(1, 64, 400, 1150, 3, 1, torch.bfloat16, tf32=False, gradients=False)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"steps": 7, "resets": True, "every_layer": True, "dropout": True}, None),
        ({"gradients": True, "dropout": True}, None),
        ({"batch": 1, "hidden": 8192}, None),
        ({"steps": 8}, "over 7 steps"),
        ({"batch": 0}, "empty"),
        ({"packed": True}, "packed"),
        ({"directions": 2}, "reverse"),
        ({"weight_dropout": True}, "DropConnect"),
        ({"gradients": True, "steps": 2}, "single plain step"),
        ({"gradients": True, "resets": True}, "single plain step"),
        ({"batch": 512}, "products"),
        ({"dtype": torch.float32}, "products"),
        ({"batch": 1, "hidden": 2**15}, "indices"),
    ],
)
def test_which_calls_it_takes(changes, reason):
    with pretending(KNOWN["H100"], runs=False):
        obstacle = step_obstacle(TOKEN._replace(**changes), torch.device("cpu"))
    assert reason in obstacle if reason else obstacle is None


@pytest.mark.parametrize("batch", [1, 8, 64, 256])
@pytest.mark.parametrize("hidden", [512, 650, 1150])
def test_a_wide_layer_keeps_the_whole_gpu_busy(batch, hidden):
    gpu = KNOWN["H100"]
    assert forward_tile(batch, hidden, hidden, 2, gpu).programs(batch, hidden) >= 0.9 * gpu.multiprocessors


def test_it_runs_under_the_interpreter():
    program = """import torch
from prescient_fast import LSTMCell
from prescient_fast.nn.parity import lstm_errors
for batch in (1, 5):
    x, h, c = torch.randn(3, batch, 6)
    assert LSTMCell(6, 6).explain(x).startswith("step")
    assert all(pair.passed for pair in lstm_errors(torch.nn.LSTMCell(6, 6), x, (h, c)).values())"""
    pytest.importorskip("triton")
    forced = {"TRITON_INTERPRET": "1", "PRESCIENT_BACKEND": "triton"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | forced, check=True)
