"""What works on `nn.LSTM` works on ours, with the kernels forced wherever they should apply."""

import copy
import io
import pickle
import re
from contextlib import contextmanager
from functools import partial
from unittest import mock

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parametrizations, parametrize
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from prescient_fast import LSTM, LSTMCell, convert, explain, revert
from prescient_fast.errors import UserError
from tests.accuracy import lstm_case


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(5, 9), nn.LSTMCell(9, 4)

    def forward(self, x):
        return self.cell(self.lstm(x)[0][-1])[0]


class Doubled(nn.LSTM):
    def forward(self, x):
        return 2 * super().forward(x)[0], None


@pytest.fixture
def pair(kernel_device, monkeypatch):
    """torch's LSTM, a converted copy, and an input."""
    stock, x, _ = lstm_case(2, 3, 5, 9, device=kernel_device)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return stock, convert(copy.deepcopy(stock)), x


@contextmanager
def without_cudnn():
    """`cudnn.flags` would change the settings for TF32 too."""
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = enabled


def gradients(module, output):
    return torch.autograd.grad(output.square().sum(), [p for p in module.parameters() if p.requires_grad])


def assert_same(stock, ours, call):
    with without_cudnn():  # cuDNN's own error in fp32 can exceed the tolerance
        expected = call(stock)
    actual = call(ours)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients(ours, actual), gradients(stock, expected))


def fused(output):
    """Whether our autograd function is in the graph behind `output`."""
    nodes = [output.grad_fn]
    for node in nodes:
        nodes += [parent for parent, _ in node.next_functions if parent is not None]
    return any("_Stack" in node.name() or "Step" in node.name() for node in nodes)


@pytest.mark.parametrize(("ours", "stock"), [(LSTM, nn.LSTM), (LSTMCell, nn.LSTMCell)])
def test_a_seed_gives_torchs_state_dict(ours, stock):
    modules = [(torch.manual_seed(3), cls(5, 9))[1] for cls in (ours, stock)]
    assert isinstance(modules[0], stock) and repr(modules[0]) == repr(modules[1])
    torch.testing.assert_close(*(module.state_dict() for module in modules), rtol=0, atol=0)


def test_convert_and_revert_keep_the_model_its_parameters_and_its_hooks(kernel_device):
    model, calls = Encoder().to(kernel_device), []
    parameters = list(model.parameters())
    model.lstm.register_forward_hook(lambda *_: calls.append("forward"))
    assert convert(convert(model)) is model and (type(model.lstm), type(model.cell)) == (LSTM, LSTMCell)
    assert fused(model(torch.randn(2, 3, 5, device=kernel_device))) and calls == ["forward"]
    assert (type(revert(model).lstm), type(model.cell)) == (nn.LSTM, nn.LSTMCell)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))


def test_a_subclass_keeps_its_forward_and_survives_copying(pair):
    x = pair[2]
    stock = Doubled(5, 9, device=x.device)
    ours = convert(copy.deepcopy(stock))
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert isinstance(module, Doubled) and fused(module(x)[0])
        assert_same(stock, module, lambda m: m(x)[0])
    assert type(revert(ours)) is Doubled


def test_deepcopy_and_pickle(pair):
    stock, ours, x = pair
    for module in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert fused(module(x)[0])
        assert_same(stock, module, lambda m: m(x)[0])


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("norm", [parametrizations.weight_norm, nn.utils.weight_norm])
@pytest.mark.parametrize("convert_first", [True, False])
def test_weight_norm(pair, norm, convert_first):
    stock, ours, x = pair
    ours = convert(norm(ours if convert_first else revert(ours), "weight_hh_l0"))
    assert fused(ours(x)[0])
    assert_same(norm(stock, "weight_hh_l0"), ours, lambda m: m(x)[0])
    if parametrize.is_parametrized(ours):
        assert type(parametrize.remove_parametrizations(ours, "weight_hh_l0")) is LSTM


def test_weight_drop_and_functional_call(pair):
    stock, ours, x = pair
    mask = torch.rand_like(stock.weight_hh_l0) > 0.5
    assert_same(stock, ours, lambda m: functional_call(m, {"weight_hh_l0": m.weight_hh_l0 * mask}, (x,))[0])

    def dropped(module):
        module.raw = module._parameters.pop("weight_hh_l0")
        module.weight_hh_l0 = module.raw * mask
        return module(x)[0]

    assert_same(stock, ours, dropped)


def test_frozen_weights_eval_mode_and_backward_twice(pair):
    stock, ours, x = pair
    for module in (stock, ours):
        module.weight_ih_l0.requires_grad = module.bias_hh_l0.requires_grad = False
    loss, trained = ours.eval()(x)[0].square().sum(), [ours.weight_hh_l0, ours.bias_ih_l0]
    for _ in range(2):
        torch.testing.assert_close(
            torch.autograd.grad(loss, trained, retain_graph=True), gradients(stock, stock(x)[0])
        )


def test_the_two_biases_get_gradients_of_their_own(pair):
    _, ours, x = pair
    ours(x)[0].sum().backward()
    assert ours.bias_ih_l0.grad.data_ptr() != ours.bias_hh_l0.grad.data_ptr()


def test_double_backward_through_a_state_that_depends_on_the_weights(pair):
    stock, ours, x = pair

    def penalty(module):
        packed = nn.utils.rnn.pack_padded_sequence(x, [1, 2, 2], enforce_sorted=False)
        y = module(packed, module(x)[1])[0].data
        return torch.autograd.grad(y.square().sum(), module.weight_hh_l0, create_graph=True)[0]

    with without_cudnn():
        assert_same(stock, ours, penalty)


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing(pair, reentrant):
    stock, ours, x = pair
    checkpoint(lambda x: ours(x)[0], x.requires_grad_(), use_reentrant=reentrant).square().sum().backward()
    torch.testing.assert_close(tuple(p.grad for p in ours.parameters()), gradients(stock, stock(x)[0]))


def test_selective_checkpointing_that_keeps_matrix_products(pair):
    stock, ours, x = pair
    keep = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    y = checkpoint(lambda x: ours(x)[0], x, use_reentrant=False, context_fn=keep)
    torch.testing.assert_close(gradients(ours, y), gradients(stock, stock(x)[0]))


def test_the_output_may_be_changed_in_place(kernel_device):
    y, (h, c) = LSTM(5, 32, device=kernel_device)(torch.randn(2, 3, 5, device=kernel_device))
    last = y[-1].clone()
    y.zero_(), c.detach_()
    assert torch.equal(h[0], last)


def test_distributed_data_parallel(pair):
    stock, ours, x = pair
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        nn.parallel.DistributedDataParallel(ours)(x)[0].square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(tuple(p.grad for p in ours.parameters()), gradients(stock, stock(x)[0]))


@pytest.mark.parametrize("whole", [True, False])
def test_torch_compile(pair, whole):
    from prescient_fast.kernels.stack import Layers

    stock, ours, x = pair

    def everything(module):
        y, state = module(x)
        return torch.cat([y, *state]).tanh()

    with torch._dynamo.config.patch(allow_rnn=whole):
        compiled = torch.compile(everything, fullgraph=whole, backend="aot_eager")
        compiled(ours)  # the first use is checked
        with mock.patch.object(Layers, "backward", autospec=True, side_effect=Layers.backward) as launches:
            assert_same(
                stock, ours, lambda module: compiled(module) if module is ours else everything(module)
            )
    torch.compiler.reset()
    assert launches.call_count == 1


def test_one_compiled_graph_serves_any_length_and_batch(pair):
    stock, ours, x = pair
    with torch._dynamo.config.patch(allow_rnn=True, error_on_recompile=True):
        compiled = torch.compile(lambda x: ours(x)[0], fullgraph=True, dynamic=True, backend="aot_eager")
        for given in (torch.randn(4, 3, 5).to(x), torch.randn(6, 2, 5).to(x)):
            assert_same(stock, ours, lambda module, x=given: compiled(x) if module is ours else module(x)[0])
    torch.compiler.reset()


@pytest.mark.parametrize("tf32", [False, True])
def test_the_operators_describe_their_results_rightly(kernel_device, tf32):
    stock, x, state = lstm_case(2, 3, 5, 9, device=kernel_device)
    weights, options = [w.detach() for w in stock.parameters()], (1, x.dtype, x.dtype, 0.0, 0.0, False, tf32)
    given = (x, None, *state, weights, [x.new_empty(0)] * 2, *options)
    y, h, c, *saved = torch.ops.prescient.lstm_forward(*given, True)
    needed = [True, False, True, True, True, True, True, True]
    for operator, arguments in (
        (torch.ops.prescient.lstm_forward, (*given, True)),
        (torch.ops.prescient.lstm_backward, (*given, saved, [y, h, c], needed)),
    ):
        checks = torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))
        assert set(checks.values()) == {"SUCCESS"}


def test_a_batched_backward_pass(pair):
    stock, ours, x = pair
    with without_cudnn(), torch.backends.mkldnn.flags(enabled=False):
        jacobians = [
            torch.autograd.functional.jacobian(lambda x, m=m: m(x)[0], x, vectorize=True)
            for m in (ours, stock)
        ]
    torch.testing.assert_close(*jacobians)


def test_a_packed_input_with_too_few_rows_is_refused(kernel_device):
    lstm, x = LSTM(5, 9, device=kernel_device), torch.randn(3, 5, device=kernel_device)
    with pytest.raises(RuntimeError):
        lstm(nn.utils.rnn.PackedSequence(x, torch.tensor([3, 3])))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("record", ["script", "trace", "export", "fx"])
def test_recorded_graphs_hold_torchs_operations(pair, record):
    x = pair[2]
    stock = Encoder().to(x.device)
    ours = convert(copy.deepcopy(stock))
    recorded = {
        "script": lambda: torch.jit.script(ours),
        "trace": lambda: torch.jit.trace(ours, x, check_trace=False),
        "export": lambda: torch.export.export(ours, (x,)).module(),
        "fx": lambda: torch.fx.symbolic_trace(ours),
    }[record]()
    torch.testing.assert_close(recorded(x), stock(x))
    assert fused(recorded(x)) == (record == "fx")  # fx calls the module itself


@pytest.mark.filterwarnings("ignore")
def test_onnx_export(pair):
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    torch.onnx.export(pair[1], (pair[2],), file, dynamo=False)
    assert "LSTM" in [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]


@pytest.mark.filterwarnings("ignore")
def test_a_reverted_model_can_be_quantised():
    quantised = torch.ao.quantization.quantize_dynamic(revert(convert(Encoder())), {nn.LSTM})
    assert type(quantised.lstm) is torch.ao.nn.quantized.dynamic.LSTM


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, h, c: (x[None], None),
        lambda x, h, c: (x[..., :4], None),
        lambda x, h, c: (x.double(), None),
        lambda x, h, c: (x.long(), None),
        lambda x, h, c: (x, (h[0], c[0])),
        lambda x, h, c: (x[:, 0], (h, c)),
        lambda x, h, c: (x, (h, c[:, :2])),
        lambda x, h, c: (x, (h.double(), c.double())),
        lambda x, h, c: (x, h),
    ],
)
def test_mistakes_raise_what_torch_raises(kernel_device, spoil):
    stock, x, state = lstm_case(2, 3, 5, 9, device=kernel_device)
    with pytest.raises((RuntimeError, ValueError, IndexError)) as expected:
        stock(*spoil(x, *state))
    with pytest.raises(expected.type, match=re.escape(str(expected.value)[:60])):
        convert(stock)(*spoil(x, *state))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "batch", "reason"),
    [({"proj_size": 4}, 3, "projections"), ({"dtype": torch.float64}, 3, "float64"), ({}, 0, "empty")],
)
def test_what_no_kernel_takes_goes_to_torch_unless_kernels_are_forced(
    kernel_device, monkeypatch, options, batch, reason
):
    lstm = LSTM(5, 9, device=kernel_device, **options)
    x = torch.randn(2, batch, 5).to(lstm.weight_ih_l0)
    assert re.match(f"torch: .*{reason}", explain(lstm, x))
    with pytest.raises(UserError, match=reason):
        lstm(x)
    monkeypatch.delenv("PRESCIENT_BACKEND")
    assert torch.equal(lstm(x)[0], nn.LSTM.forward(lstm, x)[0])


def test_a_weight_of_the_wrong_shape_is_left_to_torch(pair):
    _, ours, x = pair
    ours.weight_hh_l0 = nn.Parameter(ours.weight_hh_l0[:, :8].clone())
    assert explain(ours, x) == "torch: the arguments do not fit the module"


def test_torch_func_goes_to_torch(pair, monkeypatch):
    stock, ours, x = pair
    monkeypatch.delenv("PRESCIENT_BACKEND")
    with without_cudnn(), torch.backends.mkldnn.flags(enabled=False):
        torch.testing.assert_close(*(torch.func.grad(lambda x, m=m: m(x)[0].sum())(x) for m in (ours, stock)))


def test_a_misspelt_backend_is_an_error(monkeypatch):
    monkeypatch.setenv("PRESCIENT_BACKEND", "tritn")
    with pytest.raises(UserError, match="triton or torch"):
        LSTM(5, 9)(torch.randn(2, 3, 5))
