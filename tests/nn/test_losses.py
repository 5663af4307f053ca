"""The fused losses against `F.cross_entropy(F.linear(...))`, on the kernel and on the chunked torch path."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from prescient_fast import FutureBag, FutureWords, explain, linear_cross_entropy, prescient_loss
from prescient_fast.nn.parity import loss_errors
from prescient_fast.ops import head, head_chunks, head_launches, head_route
from tests.accuracy import assert_accurate
from tests.emulator import KernelFault
from tests.head_cases import DTYPES, case, stock


@pytest.fixture(params=["triton", "torch"])
def device(request, kernel_device, monkeypatch):
    monkeypatch.setenv("PRESCIENT_BACKEND", request.param)
    monkeypatch.setattr(head_route, "FEWEST_LOGITS", 0)
    return kernel_device


@pytest.fixture(params=DTYPES)
def dtype(request, set_matmul_precision):
    set_matmul_precision("tf32" if request.param == "tf32" else "ieee")
    return DTYPES[request.param]


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (head_chunks, head_launches):
        monkeypatch.setattr(module, "rows_in_a_chunk", lambda rows, most, multiple=50: multiple)


def assert_same(ours, theirs, leaves):
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), leaves) for loss in (ours, theirs)))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    sizes=st.tuples(st.integers(30, 140), st.integers(2, 70), st.integers(20, 300)),
    reduction=st.sampled_from(["mean", "sum", "none"]),
    label_smoothing=st.sampled_from([0.0, 0.2, 1.0]),
    ignore_index=st.sampled_from([-100, 1]),
    flags=st.tuples(st.booleans(), st.booleans()),
)
def test_any_arguments_meet_the_accuracy_rule(device, dtype, sizes, flags, **settings):
    torch.manual_seed(0)
    x, weight, bias, target = case(device, dtype, *sizes)
    target[::7] = settings["ignore_index"]
    settings |= {"linear_bias": bias if flags[0] else None, "weight": bias.sigmoid() if flags[1] else None}
    assert_accurate(loss_errors(x, weight, target, **settings))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("label_smoothing", [0.2, 1.0])
def test_class_weights_and_smoothing(device, reduction, label_smoothing):
    x, weight, bias, target = case(device)
    target[::7] = 1
    settings = {"reduction": reduction, "label_smoothing": label_smoothing, "ignore_index": 1}
    assert_accurate(loss_errors(x, weight, target, linear_bias=bias, weight=bias.sigmoid(), **settings))


@pytest.mark.parametrize("size", [1e-20, 1e-2, 1e20])
def test_fp32_operands_of_any_size(device, dtype, size):
    if dtype != torch.float32:
        pytest.skip("only fp32 is rescaled")
    x, weight, bias, target = case(device)
    assert_accurate(loss_errors(x * size, weight / size / 100, target, linear_bias=bias))


def test_a_row_that_is_not_finite_spoils_no_other(device, dtype):
    x, weight, bias, target = case(device, dtype)
    expected = linear_cross_entropy(x, weight, target, linear_bias=bias, reduction="none")
    x[3, 0], x[4, 1] = torch.inf, torch.nan
    losses = linear_cross_entropy(x, weight, target, linear_bias=bias, reduction="none")
    assert not losses[3:5].isfinite().any()
    assert torch.equal(losses[5:], expected[5:])


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("where", ["product", "bias", "offset"])
def test_logits_of_ten_thousand(device, dtype, where, reduction):
    x, weight, bias, target = case(device, dtype)
    x, bias = {"product": (3000 * x, bias), "bias": (x, 1e4 * bias.sign()), "offset": (x, bias - 1e4)}[where]
    assert_accurate(loss_errors(x, weight, target, linear_bias=bias, reduction=reduction))


@pytest.mark.parametrize("loss", [25, 40, 80, 95])
def test_a_few_very_wrong_rows_keep_their_gradients(device, dtype, loss):
    x, weight, bias, target = case(device, dtype, rows=140)
    bias[target[-1]] = -loss
    assert_accurate(loss_errors(x, weight, target, linear_bias=bias))


def test_a_bias_of_minus_infinity(device, dtype):
    x, weight, bias, target = case(device, dtype, words=300)
    bias[:200] = -torch.inf  # whole tiles, and the word that stands in for an ignored target
    target = target % 100 + 200
    target[3] = -100
    assert_accurate(loss_errors(x, weight, target, linear_bias=bias))
    target[4] = 7
    assert linear_cross_entropy(x, weight, target, linear_bias=bias) == torch.inf


def test_a_near_certain_target_keeps_its_small_loss_and_gradients(device):
    x, weight, bias, target = case(device)
    bias[5] = 30
    errors = loss_errors(x, weight, target.fill_(5), linear_bias=bias, reduction="none")
    assert_accurate(errors)
    assert max(pair.ours for pair in errors.values()) < 1e-3


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("upstream", [1e-12, 1e6])
def test_upstream_gradients_of_any_size(device, dtype, upstream, reduction):
    if dtype == torch.float16:
        pytest.skip("fp16 cannot hold these gradients")
    x, weight, bias, target = case(device, dtype)
    assert_accurate(loss_errors(x, weight, target, upstream, linear_bias=bias, reduction=reduction))


def test_autocast_gives_an_fp32_loss(device):
    x, weight, bias, target = case(device)
    with torch.autocast(device.type, torch.float16):
        assert_accurate(loss_errors(x.half(), weight, target, linear_bias=bias))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("label_smoothing", [0.0, 0.1])
def test_all_targets_ignored(device, reduction, label_smoothing):
    x, weight, bias, target = case(device)
    arguments = (x.requires_grad_(), weight.requires_grad_(), target.fill_(-100))
    losses = (
        f(*arguments, linear_bias=bias, reduction=reduction, label_smoothing=label_smoothing)
        for f in (linear_cross_entropy, stock)
    )
    assert_same(*losses, (x, weight))


@pytest.mark.parametrize(("rows", "width", "words"), [(1, 1, 1), (1, 3, 2), (0, 3, 2)])
def test_the_smallest_sizes(device, rows, width, words):
    x, weight, _, target = case(device, torch.float32, rows, width, words)
    arguments = (x.requires_grad_(), weight.requires_grad_(), target)
    assert_same(linear_cross_entropy(*arguments), stock(*arguments), (x, weight))


@pytest.mark.parametrize("trained", [0, 1, 2])
def test_frozen_tensors(device, trained):
    *leaves, target = case(device)
    leaves[trained].requires_grad_()
    losses = (f(*leaves[:2], target, linear_bias=leaves[2]) for f in (linear_cross_entropy, stock))
    assert_same(*losses, leaves[trained])


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_tied_weights_backward_twice_and_double_backward(device, reduction):
    _, weight, _, target = case(device)
    weight.requires_grad_()
    ours, theirs = (
        f(weight[target.flip(0)], weight, target, reduction=reduction).sum()
        for f in (linear_cross_entropy, stock)
    )
    for _ in range(2):
        torch.testing.assert_close(
            *(torch.autograd.grad(loss, weight, retain_graph=True) for loss in (ours, theirs))
        )
    assert_same(
        *(torch.autograd.grad(loss, weight, create_graph=True)[0].square() for loss in (ours, theirs)), weight
    )


def test_leading_dimensions_strides_and_probability_targets(device):
    x, weight, _, target = case(device)
    x3, target3 = x.requires_grad_().view(7, 10, -1).transpose(0, 1), target.view(7, 10).T
    expected = stock(x, weight, target, reduction="none").view(7, 10).T
    assert_same(linear_cross_entropy(x3, weight.T.contiguous().T, target3, reduction="none"), expected, x)
    torch.testing.assert_close(
        linear_cross_entropy(x3, weight, F.one_hot(target3, 150).float(), reduction="none"), expected
    )
    torch.testing.assert_close(linear_cross_entropy(x[0], weight, target[0]), expected[0, 0])


@pytest.mark.parametrize("early", [True, False])
def test_many_chunks(device, dtype, monkeypatch, small_chunks, early):
    monkeypatch.setattr(head, "MOST_EARLY_INPUTS", 10**6 * early)
    x, weight, bias, target = case(device, dtype, rows=270)
    x[128:] *= 4  # each chunk has a range of its own
    assert_accurate(
        loss_errors(
            x, weight, target, linear_bias=bias, label_smoothing=0.1 * (early and dtype == torch.float32)
        )
    )


@pytest.mark.parametrize("wrong", [-1, 150, 200])
def test_a_target_out_of_range_is_an_error(device, wrong):
    if device.type == "cuda":
        pytest.skip("a device-side assertion would end this process's use of the GPU")
    x, weight, bias, target = case(device)
    target[3] = wrong
    with pytest.raises((IndexError, KernelFault), match=f"Target {wrong} is out of bounds|assertion"):
        linear_cross_entropy(x, weight, target, linear_bias=bias, weight=bias.abs())
    with pytest.raises(RuntimeError):
        prescient_loss(
            x, weight, target.clamp(0, 149), linear_bias=bias, futures=[FutureBag(x, target[:, None])]
        )


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"reduction": "most"}, ValueError),
        ({"label_smoothing": 2.0}, RuntimeError),
        ({"linear_bias": torch.zeros(3)}, RuntimeError),
        ({"weight": torch.ones(3)}, RuntimeError),
        ({"target": torch.zeros(3, dtype=torch.long)}, ValueError),
        ({"linear_weight": torch.zeros(150, 13, dtype=torch.float64)}, RuntimeError),
        ({"target": torch.zeros(70, 150), "ignore_index": 1}, RuntimeError),
    ],
)
def test_mistakes_raise_what_torch_raises(change, error):
    x, weight, _, target = case("cpu")
    with pytest.raises(error):
        linear_cross_entropy(**{"input": x, "linear_weight": weight, "target": target} | change)


def test_torch_compile(device, monkeypatch):
    monkeypatch.setattr("prescient_fast.nn.cross_entropy._unfused", None)
    *leaves, target = case(device)
    x, weight, bias = (leaf.requires_grad_() for leaf in leaves)
    compiled = torch.compile(linear_cross_entropy, fullgraph=True, dynamic=True, backend="aot_eager")
    for reduction in ("mean", "none"):
        assert_same(
            *(f(x, weight, target, linear_bias=bias, reduction=reduction) for f in (compiled, stock)), leaves
        )
    joint = torch.compile(prescient_loss, fullgraph=True, backend="aot_eager")
    settings = {"linear_bias": bias, "futures": [FutureWords(x, target.roll(1))], "future_weight": 0.3}
    assert_same(*(f(x, weight, target, **settings).total for f in (joint, prescient_loss)), leaves)
    torch.compiler.reset()


def test_a_k_dimensional_loss():
    x, weight, bias, target = (
        torch.randn(7, 3),
        torch.randn(5, 2, 3),
        torch.randn(5, 2),
        torch.randint(5, (7, 2)),
    )
    expected = F.cross_entropy(torch.einsum("nw,ckw->nck", x, weight) + bias, target)
    torch.testing.assert_close(linear_cross_entropy(x, weight, target, linear_bias=bias), expected)


def test_a_small_head_is_left_to_torch(monkeypatch):
    monkeypatch.setattr(head, "run_pass", None)
    x, weight, _, target = case("cpu")
    assert explain(linear_cross_entropy, x, weight, target).startswith("torch: ")
    assert torch.equal(linear_cross_entropy(x, weight, target), stock(x, weight, target))
    torch.testing.assert_close(prescient_loss(x, weight, target).total, stock(x, weight, target))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_an_upstream_gradient_that_is_negated_lazily(device, reduction):
    x, weight, bias, target = case(device)
    x.requires_grad_()
    losses = (
        f(x, weight, target, linear_bias=bias, reduction=reduction) for f in (linear_cross_entropy, stock)
    )
    assert_same(*(torch.complex(loss.detach(), loss).conj().mul(1j).real for loss in losses), x)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_batched_backward_pass(device, reduction):
    x, weight, bias, target = case(device)

    def jacobian(loss):
        def of(x, weight, bias):
            return loss(x, weight, target, linear_bias=bias, reduction=reduction)

        return torch.autograd.functional.jacobian(of, (x, weight, bias), vectorize=True)

    torch.testing.assert_close(jacobian(linear_cross_entropy), jacobian(stock))


def test_the_bias_gradient_stays_accurate_over_many_rows():
    x, weight, bias, target = case("cpu", rows=40_000, width=2, words=50)
    errors = loss_errors(x, weight, target % 3, linear_bias=bias)["d bias"]
    assert explain(linear_cross_entropy, x, weight, target).startswith("torch, in chunks")
    assert errors.ours <= 2 * errors.stock


@pytest.mark.parametrize("learned", [True, False])
@pytest.mark.parametrize(("chunked", "pass_size"), [(True, 10**6), (False, 10**6), (False, 100 * 13)])
def test_prescient_loss_is_the_sum_of_its_parts(device, monkeypatch, request, chunked, pass_size, learned):
    monkeypatch.setattr("prescient_fast.nn.losses.MOST_EARLY_INPUTS", pass_size)
    if chunked:
        request.getfixturevalue("small_chunks")
    (x, weight, bias, target), (later, _, own_bias, later_target) = case(device), case(device, rows=20)
    window, share = torch.randint(150, (70, 3), device=device), torch.tensor(0.3, device=device)
    later_target[-2:], window[-5:, 2] = -100, -100
    leaves = [t.requires_grad_() for t in (x, weight, bias, later, own_bias, share)[: 5 + learned]]
    futures = [
        FutureWords(later, later_target, own_bias),
        FutureBag(x, window),
        FutureWords(x, target.roll(1)),
    ]
    loss = prescient_loss(
        x, weight, target, linear_bias=bias, futures=futures, future_weight=share if learned else 0.3
    )
    bag = 1 - F.cosine_similarity(x[:-5], weight.detach()[window[:-5]].mean(1)).mean()
    parts = torch.stack([stock(later, weight, later_target, own_bias), bag, stock(x, weight, target.roll(1))])
    next_word = stock(x, weight, target, bias)
    torch.testing.assert_close((loss.next_word, loss.futures), (next_word, parts))
    assert_same(loss.total, next_word + share * parts.sum(), leaves)


def test_a_future_loss_with_no_rows_left_is_zero(device):
    x, weight, _, target = case(device)
    nothing = torch.full_like(target, -100)
    loss = prescient_loss(
        x, weight, target, futures=[FutureWords(x, nothing), FutureBag(x, nothing[:, None])]
    )
    assert loss.futures.tolist() == [0, 0]
    torch.testing.assert_close(loss.total, loss.next_word)
