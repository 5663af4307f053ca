"""`prescient_fast.LSTM` beside torch's. Shapes are steps × batch × units."""

import copy
import os
import random
import subprocess
import sys
import tempfile

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import prescient_fast
from benchmarks.harness import DEVICE, ON_GPU, Contender, as_called, best, name, path_of, worst_error
from prescient_fast.gpu import aligned

POSTER = (70, 80, 1150) if ON_GPU else (20, 8, 150)
SHAPES = [
    *[POSTER, (70, 80, 400), (35, 20, 650), (35, 20, 1500), (256, 32, 64), (256, 32, 128), (256, 64, 256)],
    *[(256, 32, 512), (512, 16, 768), (128, 64, 1024), (100, 256, 512), (64, 128, 2048), (1000, 1, 256)],
] if ON_GPU else [POSTER, (50, 4, 64)]  # fmt: skip
STACKS = {
    "2 layers": {"num_layers": 2},
    "4 layers": {"num_layers": 4},
    "bidirectional": {"bidirectional": True},
    "packed": {"packed": True},
    "3 layers, bidirectional, packed": {"num_layers": 3, "bidirectional": True, "packed": True},
}

contenders = pytest.mark.parametrize("contender", best() + as_called(), ids=str)


def work_of(lstm, x, training):
    def infer():
        with torch.no_grad():
            y = lstm(x)[0]
        return [y.data]

    def train():
        y = lstm(x)[0]
        y = y.data if isinstance(y, PackedSequence) else y
        return [y, *torch.autograd.grad(y, leaves, upstream)]

    leaves = [x.data if isinstance(x, PackedSequence) else x, *lstm.parameters()]
    upstream = infer()[0].clone()
    upstream.copy_(torch.randn(upstream.shape, generator=torch.Generator().manual_seed(0)).bfloat16())
    return train if training else infer


def measure_lstm(measure, row, contender, shape, training=True, packed=False, converted=False, **options):
    steps, batch, hidden = shape
    hidden = aligned(hidden, 128 if hidden > 64 else 32) if contender.padded else hidden
    if contender.padded and hidden == shape[2]:
        pytest.skip("needs no padding")
    lstm = nn.LSTM(hidden, hidden, **options, device=DEVICE, dtype=contender.dtype).train(training)
    values = torch.randn(steps, batch, hidden).to(DEVICE, contender.dtype)

    def given(x):
        if not packed:
            return x.requires_grad_()
        x = pack_padded_sequence(x, torch.linspace(steps, 1 + steps // 4, batch).long())
        return PackedSequence(x.data.requires_grad_(), *x[1:])

    exact = work_of(copy.deepcopy(lstm).double(), given(values.double()), training)()
    x = given(values)
    with torch.set_grad_enabled(training):
        path = path_of(prescient_fast.convert(lstm), x) if contender.ours or converted else ""
    work = work_of(lstm, x, training)
    measure(row, contender, work, worst_error(work(), exact), path=path)


@contenders
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_layer_training(measure, shape, contender):
    measure_lstm(measure, name(shape), contender, shape)


@contenders
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_layer_inference(measure, shape, contender):
    measure_lstm(measure, name(shape), contender, shape, training=False)


@contenders
@pytest.mark.parametrize("stack", STACKS)
def test_stacks(measure, stack, contender):
    shape = (100, 64, 512) if ON_GPU else (20, 8, 64)
    measure_lstm(measure, f"{name(shape)}, {stack}", contender, shape, **STACKS[stack])


@contenders
@pytest.mark.parametrize("draw", range(20 if ON_GPU else 2))
def test_random_shapes(measure, request, draw, contender):
    """Log-uniform. Change `--shape-seed` after tuning, so that no shape has been tuned to."""
    drawn = random.Random(f"{request.config.getoption('shape_seed')} {draw}")
    ranges = [(8, 1024), (1, 512), (32, 2048)] if ON_GPU else [(8, 64), (1, 16), (32, 128)]
    shape = tuple(round(low * (high / low) ** drawn.random()) for low, high in ranges)
    measure_lstm(measure, name(shape), contender, shape)


@contenders
@pytest.mark.parametrize("batch", [1, 64])
def test_one_token(measure, batch, contender):
    shape = (1, batch, POSTER[2])
    measure_lstm(measure, name(shape), contender, shape, training=False)


@contenders
@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
def test_a_few_steps(measure, training, contender):
    shape = (5, 32, 512 if ON_GPU else 64)
    row = f"{name(shape)}, {'training' if training else 'inference'}"
    measure_lstm(measure, row, contender, shape, training)


@pytest.mark.parametrize("contender", as_called(), ids=str)
@pytest.mark.parametrize("shape", [(200, 64, 128), (400, 16, 320 if ON_GPU else 128)], ids=str)
def test_long_packed_batches(measure, shape, contender):
    """Bidirectional. On a CPU, torch's time for these grows with the square of the steps."""
    measure_lstm(measure, name(shape), contender, shape, packed=True, bidirectional=True)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("contender", as_called(), ids=str)
def test_left_to_torch(measure, contender):
    """No kernel has projections, so this is the price of finding that out."""
    shape = (20, 8, 128)
    measure_lstm(measure, f"{name(shape)}, projected", contender, shape, proj_size=64)


@pytest.mark.skipif(not ON_GPU, reason="needs a CUDA device")
@pytest.mark.parametrize("ours", [True, False])
def test_first_call(measure, ours):
    """A new process with an empty kernel cache: imports, compilation, and one forward and backward pass."""
    (steps, batch, hidden), library = POSTER, "prescient_fast" if ours else "torch.nn"
    program = f"""import torch, {library}
like = dict(device="{DEVICE}", dtype=torch.bfloat16)
y, _ = {library}.LSTM({hidden}, {hidden}, **like)(torch.randn({steps}, {batch}, {hidden}, **like))
y.sum().backward(); y.cpu()"""

    def start():
        with tempfile.TemporaryDirectory() as cache:
            subprocess.run(
                [sys.executable, "-c", program], env=os.environ | {"TRITON_CACHE_DIR": cache}, check=True
            )

    measure(name(POSTER), Contender("as called", ours, "bf16"), start, calls=1, rounds=3)
