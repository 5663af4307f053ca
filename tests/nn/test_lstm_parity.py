"""The layer on the kernels against fp64, under the accuracy rule."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import prescient_fast
from prescient_fast.nn.parity import lstm_errors, relative_error
from prescient_fast.nn.weight_drop import WeightDropLSTM
from tests.accuracy import assert_accurate, lstm_case


@st.composite
def cases(draw):
    steps, batch = draw(st.integers(1, 3)), draw(st.sampled_from([2, 5, 17]))
    lengths = st.lists(st.integers(1, steps), min_size=batch, max_size=batch)
    flags = {name: draw(st.booleans()) for name in ("bias", "batch_first", "bidirectional")}
    sizes = (steps, batch, draw(st.sampled_from([3, 8, 21])), draw(st.sampled_from([9, 32, 33, 70])))
    return sizes, flags | {"num_layers": draw(st.integers(1, 2)), "lengths": draw(st.none() | lengths)}


@pytest.mark.slow  # every example compiles anew
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@settings(max_examples=8)
@given(case=cases(), with_state=st.booleans())
def test_any_options_meet_the_accuracy_rule(kernel_device, dtype, case, with_state):
    torch.manual_seed(0)
    stock, x, state = lstm_case(*case[0], dtype, kernel_device, **case[1])
    assert_accurate(lstm_errors(stock, x, state if with_state else None))


@pytest.mark.slow
def test_the_smallest_layer(kernel_device):
    assert_accurate(lstm_errors(*lstm_case(3, 7, 1, 1, device=kernel_device)))


def test_unbatched_input(kernel_device):
    stock, x, (h, c) = lstm_case(3, 1, 5, 9, device=kernel_device, batch_first=True)
    assert_accurate(lstm_errors(stock, x[0], (h[:, 0], c[:, 0])))


@pytest.mark.parametrize("upstream", [1e-12, 1e6])
def test_gradients_of_any_size(kernel_device, upstream):
    assert_accurate(lstm_errors(*lstm_case(3, 4, 5, 9, device=kernel_device), upstream))


@pytest.mark.parametrize("bias", [-12, 12])
def test_a_forget_gate_that_is_nearly_shut_or_open(kernel_device, bias):
    stock, x, state = lstm_case(3, 4, 5, 9, device=kernel_device)
    stock.bias_hh_l0.data[9:18] = bias
    assert_accurate(lstm_errors(stock, x, state))


def test_more_rows_than_one_program_scans_for_their_scales(kernel_device):
    stock, x, state = lstm_case(9, 120, 5, 9, device=kernel_device)
    x[1, -1] *= 1e3
    assert_accurate(lstm_errors(stock, x, state))


def test_any_strides_and_a_gradient_of_stride_zero(kernel_device):
    lstm = prescient_fast.LSTM(5, 9, device=kernel_device)
    x = torch.randn(4, 7, 11, device=kernel_device).transpose(0, 1)[::2, :, 1::2].requires_grad_()
    h = torch.randn(1, 1, 9, device=kernel_device).expand(1, 4, 9)
    strided = lstm(x, (h, h))[0]
    dense = lstm(x.contiguous(), (h.contiguous(), h.contiguous()))[0]
    assert torch.equal(strided, dense) and strided.is_contiguous()
    assert torch.equal(
        torch.autograd.grad(strided.sum(), x)[0], torch.autograd.grad(dense, x, torch.ones_like(dense))[0]
    )


def test_a_nan_stays_in_its_sequence_and_an_infinite_input_saturates(kernel_device):
    stock, x, _ = lstm_case(3, 4, 5, 9, device=kernel_device)
    x[1, 2, 0], x[0, 1, 0] = torch.nan, torch.inf
    y, _ = prescient_fast.convert(stock)(x.requires_grad_())
    y.sum().backward()
    assert y.isfinite().all(2).tolist() == [[True] * 4] + [[True, True, False, True]] * 2
    assert x.grad.isfinite().all(2).all(0).tolist() == [True, True, False, True]


def test_an_fp16_overflow_reaches_the_weights_gradients(kernel_device):
    _, x, state = lstm_case(3, 4, 5, 9, device=kernel_device)
    lstm = WeightDropLSTM(5, 9, device=kernel_device)
    with torch.autocast(kernel_device.type, torch.float16):
        y, _ = lstm(x, (state[0], 100 + state[1]))
    (y.float().sum() * 1e6).backward()
    assert not any(weight.grad.isfinite().all() for weight in lstm.parameters())


def test_dropout_falls_between_layers_and_only_in_training(kernel_device):
    lstm = prescient_fast.LSTM(5, 9, 2, dropout=1.0, device=kernel_device)
    one, other = torch.randn(2, 2, 3, 5, device=kernel_device)
    y, (h, _) = lstm(one)
    assert torch.equal(y, lstm(other)[0]) and y.all() and h.all()
    assert not torch.equal(lstm.eval()(one)[0], lstm(other)[0])


def test_inference_gives_the_same_bits_as_training_and_so_does_a_repeat(kernel_device):
    stock, x, state = lstm_case(8, 4, 5, 9, device=kernel_device)
    lstm = prescient_fast.convert(stock)
    first, second = lstm(x, state), lstm(x, state)
    with torch.inference_mode():
        torch.testing.assert_close(lstm(x, state), first, rtol=0, atol=0)
    gradients = [torch.autograd.grad(y.sum(), list(lstm.parameters())) for y, _ in (first, second)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_a_half_layer_keeps_fp32_weights_and_state(kernel_device):
    stock, x, (h, c) = lstm_case(3, 4, 5, 9, device=kernel_device)
    lstm = WeightDropLSTM(5, 9, device=kernel_device)
    lstm.load_state_dict(stock.state_dict())
    with torch.autocast(kernel_device.type, torch.float16):
        y, state = lstm(x, (h, c))
    assert (y.dtype, state[0].dtype, state[1].dtype) == (torch.float16, torch.float32, torch.float32)
    expected, (_, cell) = stock(x, (h, c))
    assert relative_error(y, expected) < 2**-9 and relative_error(state[1], cell) < 2**-9


def test_both_dropouts_have_the_gradients_of_their_masks(kernel_device):
    """A backward pass that is itself differentiable takes the reference, with the same masks."""
    lstm, x = (
        WeightDropLSTM(5, 9, 2, dropout=0.4, device=kernel_device),
        torch.randn(3, 4, 5, device=kernel_device),
    )
    lstm.weight_dropout = 0.5
    y, leaves = lstm(x)[0], list(lstm.parameters())
    fused, naive = (torch.autograd.grad(y.sum(), leaves, None, True, graph) for graph in (False, True))
    assert max(map(relative_error, fused, naive)) < 1e-3
    assert 0.4 < (fused[1] == 0).float().mean() < 0.6 and fused[0].all()
    assert not torch.equal(lstm(x)[0], y)


def test_a_myopic_layer_has_the_same_outputs_and_no_gradient_through_time():
    lstm, x = WeightDropLSTM(5, 9), torch.randn(4, 3, 5, requires_grad=True)
    expected = lstm(x)
    lstm.myopic = True
    y, state = lstm(x)
    torch.testing.assert_close((y, state), expected)
    assert torch.autograd.grad(y[2].sum(), x)[0].any((1, 2)).tolist() == [False, False, True, False]


@pytest.mark.parametrize("after", [lambda y: torch.complex(y.detach(), y).conj().mul(1j).real, torch.sgn])
def test_a_gradient_that_torch_negates_or_zeroes_by_a_flag(kernel_device, after):
    lstm = prescient_fast.LSTM(5, 9, device=kernel_device)
    y = lstm(torch.randn(3, 4, 5, device=kernel_device))[0]
    (seed,) = torch.autograd.grad(after(y).sum(), y)
    seed = torch.zeros_like(y) + seed
    expected = torch.autograd.grad(y, lstm.weight_hh_l0, seed, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(after(y).sum(), lstm.weight_hh_l0), expected)


def test_a_masks_buffer_may_be_used_again_before_either_kind_of_backward_pass(kernel_device):
    lstm, x = prescient_fast.LSTM(5, 9, device=kernel_device), torch.randn(9, 3, 5, device=kernel_device)
    mask = torch.ones(9, 3, dtype=torch.bool, device=kernel_device)
    loss = lstm(x, resets=mask)[0].sum()
    mask.zero_()
    for create_graph in (False, True):
        recurrent, other = torch.autograd.grad(
            loss, [lstm.weight_hh_l0, lstm.weight_ih_l0], None, True, create_graph
        )
        assert other.any() and not recurrent.any()
