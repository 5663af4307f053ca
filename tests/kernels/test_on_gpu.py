"""What only a GPU can show: real sizes, real concurrency, TF32, memory and indices past 32 bits."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import prescient_fast
from prescient_fast.gpu import describe, pretending
from prescient_fast.nn.parity import loss_errors, lstm_errors, relative_error
from prescient_fast.ops.precision import strict_fp32
from tests.accuracy import assert_accurate, assert_lstm_accurate, lstm_case, uneven

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("kernel_device", ["cuda"], indirect=True)]
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
MB = 2**20


def run(lstm, x):
    y, (_, c) = lstm(x)
    y = y if isinstance(y, torch.Tensor) else y.data
    return y, c, *torch.autograd.grad(y.float().square().sum(), list(lstm.parameters()))


def same_bits(a, b):
    return torch.stack([(one == other).all() for one, other in zip(a, b, strict=True)]).all()


def peak_memory(work):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def needs_free(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes * 2**30:
        pytest.skip(f"needs {gigabytes} GB of free GPU memory")


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32])
@pytest.mark.parametrize(
    ("batch", "hidden"),
    [(80, 1150), (81, 1150), (80, 400), (1, 256), (20, 1500), (700, 100), (32, 512), (16, 768), (32, 64)],
)
def test_layers_meet_the_accuracy_rule_against_cudnn(kernel_device, dtype, batch, hidden):
    assert_lstm_accurate(70, batch, 400, hidden, dtype, kernel_device)


@pytest.mark.parametrize("dtype", [BF16, FP32])
def test_packed_bidirectional_stack(kernel_device, dtype):
    assert_lstm_accurate(
        50, 70, 90, 500, dtype, kernel_device, uneven(50, 70), num_layers=2, bidirectional=True
    )


@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("batch", "hidden", "layers"), [(32, 64, 2), (16, 100, 4), (8, 256, 3), (1, 512, 3)])
def test_wavefronts(kernel_device, dtype, packed, batch, hidden, layers):
    lengths = uneven(300, batch) if packed else None
    assert_lstm_accurate(300, batch, 40, hidden, dtype, kernel_device, lengths, num_layers=layers)


def test_forbidding_tf32_is_honoured_and_no_setting_is_left_changed(kernel_device):
    case = lstm_case(70, 80, 400, 1150, FP32, kernel_device)
    with strict_fp32():
        errors = lstm_errors(*case)
    assert_accurate(errors)
    assert errors["output"].ours < 1e-5 < lstm_errors(*case)["output"].ours
    assert not torch.backends.cuda.matmul.allow_tf32


def test_a_wide_cell_keeps_to_fp32_as_torchs_does(kernel_device):
    assert_accurate(lstm_errors(nn.LSTMCell(256, 256, device="cuda"), torch.randn(16, 256, device="cuda")))


@pytest.mark.parametrize("dtype", [FP16, BF16])
def test_autocast_gives_cudnns_dtypes_and_accuracy(kernel_device, dtype):
    with torch.autocast("cuda", dtype):
        assert_lstm_accurate(30, 16, 64, 256, FP32, kernel_device)


@pytest.mark.parametrize("upstream", [1e-12, 1e6])
@pytest.mark.parametrize("dtype", [BF16, FP32])
def test_long_memory_and_extreme_gradients(kernel_device, dtype, upstream):
    stock, x, state = lstm_case(500, 16, 64, 256, dtype, kernel_device)
    stock.bias_hh_l0.data[256:512] = 7
    stock.weight_hh_l0.data *= 0.1  # or it is chaotic, and any two errors compare by luck
    assert_accurate(lstm_errors(stock, x, state, upstream))


@pytest.mark.parametrize("steps", [1, 20])
def test_a_mask_of_resets_may_stay_on_the_host(kernel_device, steps):
    lstm, x = prescient_fast.LSTM(8, 64, device="cuda"), torch.randn(steps, 4, 8, device="cuda")
    mask = torch.rand(steps, 4) < 0.5
    with torch.no_grad():
        assert torch.equal(lstm(x, resets=mask)[0], lstm(x, resets=mask.cuda())[0])


def test_an_infinite_gradient_stays_in_its_sequence(kernel_device):
    stock, x, _ = lstm_case(10, 16, 64, 256, BF16, kernel_device)
    y, _ = prescient_fast.convert(stock)(x.requires_grad_())
    upstream = torch.ones_like(y)
    upstream[5, 3, 0] = torch.inf
    y.backward(upstream)
    assert x.grad.isfinite().all(2).all(0).tolist() == [sequence != 3 for sequence in range(16)]


@pytest.mark.parametrize("multiprocessors", [3, 20])
def test_a_gpu_with_few_multiprocessors(kernel_device, multiprocessors):
    with pretending(describe(kernel_device)._replace(multiprocessors=multiprocessors)):
        assert_lstm_accurate(20, 90, 64, 512, BF16, kernel_device)


@pytest.mark.parametrize(
    ("steps", "batch", "hidden", "layers", "dtype"),
    [
        (8, 80, 1150, 1, BF16),
        *[(8, 80, hidden, 1, FP32) for hidden in (256, 512, 1500)],
        (200, 16, 64, 3, FP32),  # wavefronts
        (200, 8, 256, 3, BF16),
        (24, 80, 1150, 2, BF16),  # a second stream
    ],
)
def test_ten_thousand_repeats_beside_other_work_give_identical_bits(
    kernel_device, steps, batch, hidden, layers, dtype
):
    stock, x, _ = lstm_case(steps, batch, 64, hidden, dtype, kernel_device, num_layers=layers)
    lstm, noise, other = (
        prescient_fast.convert(stock),
        torch.randn(1024, 1024, device="cuda"),
        torch.cuda.Stream(),
    )
    first, same = run(lstm, x), torch.tensor(True, device="cuda")
    for _ in range(10_000):
        with torch.cuda.stream(other):
            noise @ noise
        same &= same_bits(run(lstm, x), first)
    assert same


def test_two_side_streams_at_once(kernel_device):
    stock, x, _ = lstm_case(200, 80, 64, 1150, BF16, kernel_device)
    layers = [prescient_fast.convert(copy.deepcopy(stock)) for _ in range(3)]
    expected, streams, results = run(layers[2], x), [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for turn in range(20):
        with torch.cuda.stream(streams[turn % 2]):
            results.append(run(layers[turn % 2], x))
    torch.cuda.synchronize()
    assert all(same_bits(result, expected) for result in results)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("steps", "batch", "hidden", "layers"),
    [(20, 16, 256, 1), (200, 16, 64, 3), (70, 80, 1150, 2)],
    ids=["one layer", "a wavefront", "a second stream"],
)
def test_a_cuda_graph_replays_on_new_input(kernel_device, packed, steps, batch, hidden, layers):
    lengths = uneven(steps, batch) if packed else None
    stock, x, _ = lstm_case(steps, batch, 64, hidden, BF16, kernel_device, lengths, num_layers=layers)
    lstm, graph, side = prescient_fast.convert(stock), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        run(lstm, x)
    with torch.cuda.graph(graph, stream=side):
        captured = [t.detach() for t in run(lstm, x)]
    for _ in range(3):
        x.data.normal_()
        graph.replay()
        assert same_bits(captured, run(lstm, x))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_launches_go_to_the_inputs_device(kernel_device):
    with torch.cuda.device(0):
        assert_lstm_accurate(20, 16, 64, 256, BF16, "cuda:1")


def test_a_hundred_thousand_steps_and_more_than_2_to_the_31_gates(kernel_device):
    needs_free(20)
    stock, x, _ = lstm_case(100_000, 24, 8, 256, BF16, kernel_device)  # 2.5 billion gates
    lstm, tail = prescient_fast.convert(stock), x[-300:].clone().requires_grad_()
    y = lstm(x.requires_grad_())[0][-100:]
    y.sum().backward()
    expected = lstm(tail)[0][-100:]  # the state forgets all before the tail
    expected.sum().backward()
    assert relative_error(y, expected.double()) < 0.01
    assert relative_error(x.grad[-100:], tail.grad[-100:].double()) < 0.01


@pytest.mark.parametrize("dtype", [BF16, FP32])
def test_training_needs_no_more_memory_than_cudnn(kernel_device, dtype):
    stock, x, _ = lstm_case(70, 80, 1150, 1150, dtype, kernel_device)
    ours = prescient_fast.convert(copy.deepcopy(stock))
    run(stock, x), run(ours, x)  # library workspaces are not counted
    assert peak_memory(lambda: run(ours, x)) <= peak_memory(lambda: run(stock, x))


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32])
def test_the_posters_head(kernel_device, dtype):
    layer = nn.Linear(400, 33278, device="cuda", dtype=dtype)
    x, target = (
        torch.randn(5600, 400, device="cuda", dtype=dtype),
        torch.randint(33278, (5600,), device="cuda"),
    )
    assert_accurate(loss_errors(3 * x, layer.weight, target, linear_bias=layer.bias))


def test_more_than_2_to_the_31_logits_in_bounded_memory(kernel_device):
    weight = torch.randn(33278, 400, device="cuda", dtype=BF16).mul_(0.1).requires_grad_()
    x = torch.randn(100_000, 400, device="cuda", dtype=BF16, requires_grad=True)
    target = torch.randint(33278, (len(x),), device="cuda")
    peak = peak_memory(
        lambda: prescient_fast.linear_cross_entropy(x, weight, target, reduction="sum").backward()
    )
    assert peak - x.grad.nbytes - weight.grad.nbytes < 512 * MB
    tail = x[-100:].detach().double().requires_grad_()
    F.cross_entropy(tail @ weight.detach().double().T, target[-100:], reduction="sum").backward()
    assert relative_error(x.grad[-100:], tail.grad) < 2**-7
