"""Every recurrence kernel as compiled for a GPU, on the route that it would take there, against fp64."""

import pytest
import torch

import prescient_fast
from prescient_fast.gpu import KNOWN
from prescient_fast.nn.lstm_arguments import as_sequences
from prescient_fast.nn.parity import lstm_errors, relative_error
from prescient_fast.ops.precision import strict_fp32
from prescient_fast.ops.stack import Stack, grouped
from prescient_fast.ops.stock import stock_stack
from tests.accuracy import assert_accurate, lstm_case, uneven
from tests.emulator import emulated_gpu

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
H100, RTX = KNOWN["H100"], KNOWN["RTX 3090"]
slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")

# With few multiprocessors, a small batch takes the kernels of a large one.
FAMILIES = {
    "solo": (H100, 5, 20),
    "relay": (RTX, 5, 200),
    "hopper": (H100._replace(multiprocessors=32), 19, 200),
    "portable": (RTX._replace(multiprocessors=32), 19, 200),
}


def kernels_of(gpu):
    return {launch.name for launch in gpu.launches if launch.name.split("_")[0] in FAMILIES}


def with_resets(mask):
    """Every layer's outputs and cells: ours from `states`, and torch's module's from torch's operations."""

    def results(module, x, hx):
        if isinstance(module, prescient_fast.LSTM):
            outputs, cells, last = module.states(x, hx, resets=mask)
            histories = [t if isinstance(t, torch.Tensor) else t.data for t in outputs + cells]
        else:
            directions, dtype = 1 + module.bidirectional, module.weight_ih_l0.dtype
            weights = grouped(list(module.parameters()), module.num_layers * directions)
            stack = Stack(weights, directions, dtype, dtype, every_layer=True)
            outputs, cells, last = stock_stack(*as_sequences(x, hx, mask, False), stack)
            histories = outputs + cells
        return dict(enumerate([*histories, *last]))

    return results


def whole_case(family, dtype=FP32, **options):
    """Packed, in both directions: one compiled variant serves all the tests that use it."""
    gpu, batch, hidden = FAMILIES[family]
    return gpu, lstm_case(5, batch, 9, hidden, dtype, lengths=uneven(5, batch), bidirectional=True, **options)


@pytest.mark.parametrize(
    ("family", "gpu", "dtype"),
    [
        ("solo", RTX, BF16),
        ("relay", H100, BF16),
        ("hopper", H100._replace(multiprocessors=16), BF16),
        ("portable", RTX._replace(multiprocessors=16), BF16),
        pytest.param("solo", H100, FP16, marks=slow),
        pytest.param("relay", KNOWN["A100"], FP16, marks=slow),
        pytest.param("hopper", H100._replace(multiprocessors=16), FP16, marks=slow),
        pytest.param("portable", KNOWN["L4"]._replace(multiprocessors=16), FP16, marks=slow),
    ],
)
def test_a_dense_layer_meets_the_accuracy_rule_in_any_order_of_warps(family, gpu, dtype):
    case, runs = lstm_case(5, FAMILIES[family][1], 9, FAMILIES[family][2], dtype), []
    for seed in range(2):
        with emulated_gpu(gpu, seed=seed) as emulated:
            runs.append(lstm_errors(*case))
    assert kernels_of(emulated) == {f"{family}_forward", f"{family}_backward"}
    assert_accurate(runs[0])
    assert runs[0] == runs[1]


@pytest.mark.parametrize("where", ["some", "first", "last", "every"])
@pytest.mark.parametrize("family", FAMILIES)
def test_packed_fp32_in_both_directions_with_resets_and_cells(family, where):
    gpu, case = whole_case(family)
    mask = torch.rand(5, FAMILIES[family][1]) < {"some": 0.3, "every": 1}.get(where, 0)
    mask[0] |= where == "first"
    mask[-1] |= where == "last"
    with emulated_gpu(gpu, seed=len(where)) as emulated:
        assert_accurate(lstm_errors(*case, results=with_resets(mask)))
    assert kernels_of(emulated) == {f"{family}_forward", f"{family}_backward"}


def stretched(size, stock, x, state):
    """The case with huge "weights", "inputs" or "state", and whatever they are multiplied by as tiny."""
    for name, weight in stock.named_parameters():
        weight.data *= {
            ("weights", "weight_ih"): 1e9,
            ("inputs", "weight_ih"): 1e-9,
            ("state", "weight_hh"): 1e-7,
        }.get((size, name[:9]), 1)
    x.data.mul_({"weights": 1e-9, "inputs": 1e9}.get(size, 1))
    return stock, x, (state[0] * 1e7, state[1] * 1e4) if size == "state" else state


@pytest.mark.parametrize("size", ["gradients of 1e-25", "gradients of 1e20", "weights", "inputs", "state"])
@pytest.mark.parametrize("family", FAMILIES)
def test_fp32_keeps_its_range(family, size):
    gpu, case = whole_case(family)
    upstream = float(size.split()[-1]) if size.startswith("gradients") else 1.0
    mask = torch.zeros(5, FAMILIES[family][1], dtype=torch.bool)
    with emulated_gpu(gpu):
        assert_accurate(lstm_errors(*stretched(size, *case), upstream, with_resets(mask)))


@pytest.mark.parametrize("family", FAMILIES)
def test_no_sequence_loses_precision_to_another_or_catches_its_nan(family):
    gpu, (stock, x, state) = whole_case(family)
    batch, rows = state[0].shape[1], torch.cat([torch.arange(size) for size in x.batch_sizes])
    x.data[rows == 1] *= 1e25
    x.data[rows == 2] = torch.nan
    state[0].view(torch.int32)[
        :, x.sorted_indices[2]
    ] = -1  # as fp16 it could be the mark that Relay waits on
    sizes, results = 10.0 ** (rows % 5 * 8 - 20), with_resets(torch.zeros(5, batch, dtype=torch.bool))

    def gradient(module, dtype):
        leaf, hx = x.data.to(dtype).requires_grad_(), [part.to(dtype).requires_grad_() for part in state]
        outputs = list(results(module, type(x)(leaf, *x[1:]), hx).values())
        seeds = [
            sizes[:, None].expand_as(outputs[0]).contiguous().to(dtype),
            *map(torch.zeros_like, outputs[1:]),
        ]
        return torch.autograd.grad(outputs, leaf, seeds)[0]

    exact = gradient(stock.double(), torch.float64)
    with emulated_gpu(gpu):
        ours = gradient(prescient_fast.convert(stock.float()), FP32)
    assert ours[rows == 2].isnan().all()
    assert max(relative_error(ours[rows == k], exact[rows == k]) for k in {*range(batch)} - {1, 2}) < 2e-3


def test_a_layer_too_wide_to_be_resident_takes_one_launch_a_step_and_strict_fp32_stays_exact(monkeypatch):
    monkeypatch.setenv("PRESCIENT_BACKEND", "triton")
    case = lstm_case(3, 3, 9, 70, lengths=[2, 3, 1], bidirectional=True)
    with emulated_gpu(RTX._replace(multiprocessors=3)) as emulated, strict_fp32():
        errors = lstm_errors(*case)
    assert_accurate(errors)
    assert errors["output"].ours < 1e-6
    assert [launch.name for launch in emulated.launches].count("portable_forward") == 3


def test_a_batch_too_large_for_one_launch_takes_several():
    gpu = H100._replace(multiprocessors=16)
    with emulated_gpu(gpu) as emulated:
        assert_accurate(lstm_errors(*lstm_case(8, 90, 9, 200, BF16)))
    assert [launch.name for launch in emulated.launches].count("hopper_backward") == 2


def test_a_table_written_by_launches_is_the_copied_one():
    from prescient_fast.kernels.table import device_table

    sizes = torch.tensor([150, 150, 17, 16, 1]).numpy()
    with emulated_gpu(90):
        copied, written = (device_table(sizes, torch.device("cpu"), capturing) for capturing in (False, True))
    assert (
        copied.tolist() == [5, *[4] * 15, 3, *[2] * 133, 0, 150, 300, 317, 333, 334] == written.tolist()[:156]
    )


@slow
@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize("family", FAMILIES)
def test_long_memory(family, dtype):
    gpu, batch, hidden = FAMILIES[family]
    stock, x, state = lstm_case(150, batch, 9, hidden, dtype)
    stock.bias_hh_l0.data[hidden : 2 * hidden] = 7
    stock.weight_hh_l0.data *= 0.1  # or it is chaotic, and any two errors compare by luck
    with emulated_gpu(gpu):
        assert_accurate(lstm_errors(stock, x, state, 1e-12))


@slow
@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize(
    ("gpu", "batch", "hidden"),
    [(H100, 80, 1150), (H100, 20, 650), (H100, 80, 400), (H100, 300, 128), (H100, 20, 1500), (RTX, 16, 768)],
)
def test_real_sizes(gpu, batch, hidden, dtype):
    with emulated_gpu(gpu):
        assert_accurate(lstm_errors(*lstm_case(3, batch, 40, hidden, dtype)))
