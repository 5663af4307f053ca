"""What a call costs the host, in launches and in torch calls, and the GPU, in registers and memory."""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import prescient_fast
from prescient_fast.gpu import KNOWN
from tests.accuracy import lstm_case, uneven
from tests.emulator import counted, emulated_gpu

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
MOST_SPILLED_BYTES = 256
slow = pytest.mark.slow


def training_call(*sizes, resets=None, **options):
    stock, x, _ = lstm_case(*sizes, **options)
    lstm, rows = prescient_fast.convert(stock), x if isinstance(x, torch.Tensor) else x.data
    leaves = [rows.requires_grad_(), *lstm.parameters()]
    upstream = rows.new_ones(*rows.shape[:-1], lstm.hidden_size * (1 + lstm.bidirectional))

    def call():
        y = lstm(x, resets=resets)[0]
        return torch.autograd.grad(y if isinstance(y, torch.Tensor) else y.data, leaves, upstream)

    return call


def cost(call, gpu=90):
    with emulated_gpu(gpu, execute=False) as emulated:
        call()
        with counted(emulated) as count:
            call()
    assert max(launch.spilled for launch in emulated.launches) <= MOST_SPILLED_BYTES
    return count


@pytest.mark.parametrize(
    "sizes",
    [
        (70, 80, 1150, 1150, BF16),
        (35, 20, 650, 650, FP32),
        pytest.param((70, 80, 1150, 1150, FP32), marks=slow),
        pytest.param((256, 32, 64, 64, FP16), marks=slow),
        pytest.param((35, 20, 1500, 1500, FP32), marks=slow),
    ],
    ids=str,
)
def test_one_layer(sizes):
    count = cost(training_call(*sizes))
    assert count.launches <= 10 and count.calls <= 45


def test_two_layers_in_both_directions_packed():
    count = cost(training_call(9, 5, 9, 20, FP32, lengths=uneven(9, 5), num_layers=2, bidirectional=True))
    assert count.launches <= 26 and count.calls <= 120


@pytest.mark.parametrize("dtype", [torch.bool, pytest.param(torch.float32, marks=slow)])
def test_resets_cost_no_launch(dtype):
    masks = None, torch.ones(9, 3, dtype=dtype)
    plain, reset = (cost(training_call(9, 3, 5, 9, resets=mask)) for mask in masks)
    assert plain.launched == reset.launched


def test_one_token():
    stock, x, state = lstm_case(1, 1, 5, 9)
    lstm = prescient_fast.convert(stock)
    count = cost(torch.no_grad()(lambda: lstm(x, state)))
    assert count.launches == 1 and count.calls <= 12


def test_a_new_length_or_batch_of_one_tile_compiles_nothing():
    with emulated_gpu(90, execute=False) as emulated:
        for steps, batch in [(9, 3), (16, 1), (33, 16), (8, 17)]:
            training_call(steps, batch, 5, 9, batch_first=True)()
    assert len({id(launch.kernel) for launch in emulated.launches}) == len(
        {launch.name for launch in emulated.launches}
    )


class PeakMemory(TorchDispatchMode):
    live = peak = 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        leaves = tree_leaves((arguments, keywords))
        given = {t.untyped_storage().data_ptr() for t in leaves if isinstance(t, torch.Tensor)}
        if isinstance(result, torch.Tensor) and (storage := result.untyped_storage()).data_ptr() not in given:
            self.change(storage.nbytes())
            weakref.finalize(storage, self.change, -storage.nbytes())
        return result

    def change(self, size):
        self.live += size
        self.peak = max(self.peak, self.live)


@pytest.mark.parametrize(("dtype", "cudnn"), [(BF16, 256e6), pytest.param(FP32, 461e6, marks=slow)])
def test_the_posters_layer_needs_less_memory_than_cudnn_did_on_an_h200(dtype, cudnn):
    call = training_call(70, 80, 1150, 1150, dtype)
    with emulated_gpu(90, execute=False), PeakMemory() as memory:
        call()
    upstream = 70 * 80 * 1150 * dtype.itemsize
    assert cudnn / 2 < memory.peak + upstream < cudnn


@slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize("gpu", ["A100", "RTX 3090", "L4", "H100", "B200"])
def test_every_width_compiles_fits_and_spills_little(gpu, dtype):
    for hidden in (32, 64, 128, 256, 384, 512, 640, 768, 1024, 1152, 1536, 2048, 4096):
        for batch in (1, 16, 80, 600):
            assert cost(training_call(8, batch, 8, hidden, dtype), KNOWN[gpu]).launches
