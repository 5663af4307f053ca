"""`LSTMCell` beside torch's. Most tests share one shape in fp16, since every other would compile again."""

import copy

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrize

from prescient_fast import LSTMCell, convert, explain
from prescient_fast.errors import UserError
from prescient_fast.kernels.launch import Launcher
from prescient_fast.nn import cell as cell_module
from prescient_fast.nn.parity import lstm_errors
from prescient_fast.ops import first_use
from prescient_fast.ops.first_use import relative_error
from tests.accuracy import assert_accurate
from tests.emulator import counted, emulated_gpu

BATCH, INPUTS, HIDDEN = 5, 7, 10
slow = pytest.mark.slow


def case(batch=BATCH, inputs=INPUTS, hidden=HIDDEN, dtype=torch.float16, device="cpu", **options):
    """torch's cell, an input and a state. A batch of None has no such axis."""
    axes = () if batch is None else (batch,)
    x, h, c = (torch.randn(*axes, width).to(device, dtype) for width in (inputs, hidden, hidden))
    return nn.LSTMCell(inputs, hidden, **options).to(device, dtype), x, (h.tanh(), c)


def assert_agree(run, stock, *inputs, tolerance=2**-8):
    for ours, expected in zip(run(convert(copy.deepcopy(stock)), *inputs), run(stock, *inputs), strict=True):
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        assert relative_error(ours, expected) <= tolerance


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((BATCH, INPUTS, HIDDEN), torch.float16),
        ((37, 150, 21), torch.float32),
        pytest.param((1, 650, 37), torch.float32, marks=slow),
        pytest.param((3, 1, 1), torch.float32, marks=slow),
        pytest.param((20, 650, 650), torch.float32, marks=slow),
        pytest.param((1, 400, 1150), torch.bfloat16, marks=slow),
        pytest.param((64, 1150, 1150), torch.float16, marks=slow),
        pytest.param((16, 64, 2048), torch.bfloat16, marks=slow),
        pytest.param((500, 33, 256), torch.float32, marks=slow),
    ],
    ids=str,
)
def test_accuracy(kernel_device, sizes, dtype):
    assert_accurate(lstm_errors(*case(*sizes, dtype, kernel_device)))


@slow
@pytest.mark.parametrize(("gpu", "seed"), [(80, 1), (86, 2), (89, 3), (90, 4)])
@pytest.mark.parametrize(("batch", "dtype"), [(2, torch.bfloat16), (90, torch.float32), (300, torch.float16)])
def test_accuracy_on_other_gpus(gpu, seed, batch, dtype):
    with emulated_gpu(gpu, seed) as emulated:
        assert_accurate(lstm_errors(*case(batch, 130, 200, dtype)))
    assert [launch.spilled for launch in emulated.launches] == [0, 0, 0]


def test_no_batch_no_state_and_no_bias(kernel_device):
    stock, x, _ = case(None, device=kernel_device, bias=False)
    assert_accurate(lstm_errors(stock, x))


def test_a_loop_over_a_batch_first_input_that_changes_its_state_in_place(kernel_device):
    def run(cell, xs, state):
        xs, total = xs.clone().requires_grad_(), 0
        for t in range(xs.shape[1]):
            state = h, c = cell(xs[:, t], state)
            c[t] = 0
            total = total + h.sum(0)
        return total, *torch.autograd.grad(total.sum(), [xs, *cell.parameters()])

    stock, x, state = case(device=kernel_device)
    xs = torch.stack([x, -x, 2 * x], 1)
    ours = run(convert(copy.deepcopy(stock)), xs, state)
    exact = run(stock.cpu().double(), xs.cpu().double(), [part.cpu().double() for part in state])
    assert all(relative_error(a.cpu(), b) < 2**-8 for a, b in zip(ours, exact, strict=True))


@torch.no_grad()
def test_tensors_of_any_strides_and_alignment(kernel_device):
    stock, x, (h, c) = case(device=kernel_device)
    stock.weight_ih.data = stock.weight_ih.data.T.contiguous().T
    shifted = torch.cat([h[0, :1], h.flatten()])[1:].view_as(h)
    for given in (x.T.contiguous().T, torch.cat([x, x[:, :1]], 1)[:, :-1], x[:1].expand_as(x)):
        assert_agree(lambda cell, x: cell(x, [shifted, c[:1].expand_as(c)]), stock, given)


@torch.no_grad()
def test_autocast_reads_fp32_parameters_without_a_cast():
    stock, x, state = case(dtype=torch.float32)
    cell, expected = convert(copy.deepcopy(stock)), stock(x, state)
    with emulated_gpu(90) as gpu, torch.autocast("cpu", torch.bfloat16):
        for ours, right in zip(cell(x, state), expected, strict=True):
            assert ours.dtype == torch.bfloat16 and relative_error(ours, right) < 2**-7
        with counted(gpu) as count:
            cell(x, state)
    assert count.launches == 1


@torch.no_grad()
def test_tf32_is_used_only_where_matrix_products_may(set_matmul_precision):
    stock, x, state = case(37, 150, 21, torch.float32)
    cell, exact = (
        convert(copy.deepcopy(stock)),
        stock.double()(x.double(), [part.double() for part in state])[0],
    )
    with emulated_gpu(90):
        assert relative_error(cell(x, state)[0], exact) < 1e-6
        set_matmul_precision("tf32")
        assert 1e-5 < relative_error(cell(x, state)[0], exact) < 2**-11


def second_derivatives(cell, x, state):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(cell(x, state)[0].sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [x, *cell.parameters()])


def jacobian(cell, x, state):
    return torch.autograd.functional.jacobian(lambda x: cell(x, state), x, vectorize=True)


def test_lazily_negated_and_lazily_zero_tensors():
    def run(cell, x, state):
        x = x.clone().requires_grad_()
        h, c = cell(x, state)
        upstream = [torch._neg_view(state[0]), torch.ones_like(c)]
        return *cell(torch._neg_view(x), state), *torch.autograd.grad([h, c.sgn()], x, upstream)

    with emulated_gpu(90):
        assert_agree(run, *case())


@pytest.mark.parametrize("run", [second_derivatives, jacobian])
def test_double_and_batched_backward(run):
    with emulated_gpu(90) as gpu:
        assert_agree(run, *case())
    assert [launch.name for launch in gpu.launches] == ["step_forward_kernel"]


RECORDERS = {
    "compile": lambda cell, inputs: torch.compile(cell, backend="eager", fullgraph=True),
    "export": lambda cell, inputs: torch.export.export(cell, inputs).module(),
    "trace": lambda cell, inputs: torch.jit.trace(cell, inputs, check_trace=False),
    "script": lambda cell, inputs: torch.jit.script(cell),
    "make_fx": lambda cell, inputs: make_fx(cell)(*inputs),
    "jvp": lambda cell, inputs: lambda x, state: torch.func.jvp(lambda x: cell(x, state), (x,), (x,))[0],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("recorder", RECORDERS)
def test_graphs_and_transforms_get_torchs_operation(recorder):
    stock, x, state = case()
    cell = convert(copy.deepcopy(stock))
    with emulated_gpu(90) as gpu:
        cell(x, state)
        torch.testing.assert_close(RECORDERS[recorder](cell, (x, state))(-x, state), stock(-x, state))
    assert len(gpu.launches) == 1


def test_a_parametrized_weight_is_computed_once_a_call():
    class Doubled(nn.Module):
        def forward(self, weight):
            calls.append(1)
            return 2 * weight

    calls, (stock, x, state) = [], case()
    parametrize.register_parametrization(stock, "weight_hh", Doubled())
    calls.clear()
    assert_agree(lambda cell: cell(x), stock, tolerance=0)
    with emulated_gpu(90):
        assert_agree(lambda cell: cell(x, state), stock)
    assert len(calls) == 4


def test_mistakes_raise_what_torch_raises(kernel_device):
    stock, x, (h, c) = case(device=kernel_device)
    cell = convert(copy.deepcopy(stock))
    cell(x, (h, c))
    states = [(h[1:], c), (h, c[:, 1:]), (h[None], c), (h,), (h, c, c), (h, None), (h.double(), c), 3]
    for given in [(x[:, 1:],), (x[None],), (x.double(),), (x.tolist(),), *((x, state) for state in states)]:
        with pytest.raises(Exception) as expected:
            stock(*given)
        with pytest.raises(expected.type):
            cell(*given)


@pytest.mark.parametrize("batch", [None, 0, 3])
def test_on_a_cpu_it_is_torchs_to_the_bit(batch, monkeypatch):
    stock, x, state = case(batch, dtype=torch.float32)
    assert_agree(lambda cell: cell(x) + cell(x, state), stock, tolerance=0)
    monkeypatch.setenv("PRESCIENT_BACKEND", "triton")
    with pytest.raises(UserError, match="cpu device"):
        convert(stock)(x)


def test_launches_and_calls():
    stock, x, state = case()
    leaves, cell = [t.requires_grad_() for t in (x, *state, *stock.parameters())], convert(stock)
    with emulated_gpu(90, execute=False) as gpu:
        with torch.no_grad(), counted(gpu) as count:
            cell(x, state)
        assert (count.launches, count.calls) == (1, 2)
        with counted(gpu) as count:
            torch.autograd.grad(cell(x, state), leaves, state)
        assert count.launches == 3 and count.calls <= 12


def test_a_kernel_that_disagrees_is_not_used(monkeypatch):
    def faulty(self, grid, *arguments, launch=Launcher.__call__):
        launch(self, grid, *arguments)
        arguments[8].neg_()

    for module, name in [(first_use, "verdicts"), (cell_module, "_routes")]:
        monkeypatch.setattr(module, name, {})
    monkeypatch.setattr(first_use, "_warned", set())
    monkeypatch.setattr(Launcher, "__call__", faulty)
    stock, x, state = case()
    with emulated_gpu(90), torch.no_grad():
        with pytest.warns(UserWarning, match="step kernel disagrees"):
            assert_agree(lambda cell: cell(x, state), stock, tolerance=0)
        assert LSTMCell(INPUTS, HIDDEN).half().explain(x).startswith("torch: the step kernel disagrees")


def test_explain_answers_for_a_gpu_that_is_not_here():
    model, x = convert(nn.Sequential(nn.LSTMCell(64, 512))), torch.randn(8, 64)
    assert explain(model, x, gpu="H100").startswith("0: step: torch.float32, one launch")
    assert "spends its time on products" in explain(model, x.repeat(200, 1), gpu="H100")
    assert explain(model, x) == "0: torch: the tensors are on the cpu device"
