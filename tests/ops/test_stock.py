"""The stack on torch's own operations, against the step-by-step reference in fp64."""

import contextlib
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from prescient_fast.nn.parity import Errors, relative_error
from prescient_fast.ops import reference, stock, stock_blocks, stock_walk
from prescient_fast.ops.stack import LayerWeights, Sequences, Stack
from prescient_fast.ops.stock import stock_stack, takes_packed
from prescient_fast.ops.stock_dense import in_one_buffer
from tests.accuracy import assert_accurate, assert_lstm_accurate, uneven

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def case(steps, batch, share=None, packed=False, hidden=6, dtype=torch.float32, device="cpu", **options):
    """A batch with `share` of its steps reset, a state and a stack."""
    every_layer, like = options.pop("every_layer", False), {"dtype": dtype, "device": device}
    lstm = nn.LSTM(5, hidden, **options, **like)
    weights = [
        LayerWeights(*w) if lstm.bias else LayerWeights(*w[:2], None, None, *w[2:]) for w in lstm.all_weights
    ]
    x, resets = (
        torch.randn(steps, batch, 5, **like),
        None if share is None else torch.rand(steps, batch) < share,
    )
    sequences = Sequences(x, resets=resets)
    if packed:
        sequences = Sequences(
            *pack_padded_sequence(x, uneven(steps, batch), enforce_sorted=False)[:3], resets
        )
    state = tuple(
        torch.randn(len(weights), batch, size, **like) for size in (lstm.proj_size or hidden, hidden)
    )
    return sequences, state, Stack(weights, 1 + lstm.bidirectional, dtype, dtype, every_layer=every_layer)


def with_leaves(arguments, dtype=None):
    def leaf(tensor):
        return (
            tensor.detach().to(dtype or tensor.dtype).requires_grad_()
            if tensor.is_floating_point()
            else tensor
        )

    sequences, state, stack = tree_map_only(torch.Tensor, leaf, arguments)
    arguments = sequences, state, stack._replace(dtype=dtype, state_dtype=dtype) if dtype else stack
    return arguments, [t for t in tree_leaves(arguments) if getattr(t, "requires_grad", False)]


def results(run, arguments, dtype=None):
    """Every output, then every gradient."""
    arguments, leaves = with_leaves(arguments, dtype)
    torch.manual_seed(1)
    outputs = tree_leaves(run(*arguments))
    upstream = [torch.randn(output.shape).bfloat16().to(output) for output in outputs]
    return [*outputs, *torch.autograd.grad(outputs, leaves, upstream)]


def assert_matches_reference(arguments, tolerance=1e-5):
    exact = results(reference.lstm_stack, arguments, torch.float64)
    for ours, expected in zip(results(stock_stack, arguments), exact, strict=True):
        torch.testing.assert_close(ours.double(), expected, atol=tolerance, rtol=tolerance)


@contextlib.contextmanager
def by_way_of(way):
    """Small inputs would all be one block."""
    with pytest.MonkeyPatch.context() as patch:
        if way == "walk":
            patch.setattr(stock, "_should_walk", lambda *_: True)
            patch.setattr(stock_walk, "_ROWS_AT_ONCE", 8)
        elif way == "blocks":
            patch.setattr(stock_blocks, "_rows_per_call", lambda _: 2)
        yield


ways = pytest.mark.parametrize("way", ["one block", "blocks", "walk"])


@ways
@settings(max_examples=40)
@given(seed=st.integers(0, 1000), data=st.data())
def test_any_stack_matches_the_reference(way, seed, data):
    def one_of(*values):
        return data.draw(st.sampled_from(values))

    torch.manual_seed(seed)
    sizes = one_of(13, 8, 2, 1), one_of(4, 1), one_of(0.2, None, 0, 0.6, 1)
    options = {name: one_of(True, False) for name in ("packed", "bidirectional", "bias", "every_layer")}
    options |= {"num_layers": one_of(2, 1), "proj_size": one_of(0, 0, 3)}
    sequences, state, stack = case(*sizes, **options, dtype=one_of(torch.float32, torch.float64))
    with by_way_of(way):
        tolerance = 1e-5 if stack.dtype == torch.float32 else 1e-12
        assert_matches_reference((sequences, one_of(state, None), stack), tolerance)


@pytest.mark.parametrize("every_layer", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_one_step_matches_the_reference(every_layer, bias):
    sequences, state, stack = case(1, 6, 0.5, num_layers=2, every_layer=every_layer, bias=bias)
    assert_matches_reference((sequences, state, stack))
    assert_matches_reference((sequences._replace(resets=None), None, stack))


@pytest.mark.parametrize("step", [0, 1, -1])
def test_a_reset_at_one_step_splits_torchs_own_lstm(step):
    sequences, state, stack = case(7, 1, 0, num_layers=2, bidirectional=True)
    sequences.resets[step] = True
    (output,), _, _ = stock_stack(sequences, None, stack)
    flat, zeros = [w for weights in stack.weights for w in weights[:4]], [0 * part for part in state]
    parts = [part for part in sequences.x.tensor_split([step]) if len(part)]
    alone = [torch.lstm(part, zeros, flat, True, 2, 0.0, False, True, False)[0] for part in parts]
    torch.testing.assert_close(output, torch.cat(alone))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("packed", "every_layer", "batch"),
    [(False, False, 8), (True, True, 8), (False, True, 64), (False, False, 1024)],
)
def test_the_accuracy_rule_against_a_loop_of_one_step_calls(device, dtype, packed, every_layer, batch):
    arguments = case(64, batch, 0.02, packed, 64, dtype, device, every_layer=every_layer)
    arguments[2].weights[0].input_bias.data[64:128] += 3  # a long memory

    def loop(sequences, state, stack):
        x, batch_sizes, order, resets = sequences
        order = torch.arange(batch, device=device) if order is None else order
        (h, c), keep, history = (part[:, order] for part in state), ~resets.to(device)[:, order, None], []
        for t, rows in enumerate(x.split(batch_sizes.tolist()) if packed else x):
            kept = [(part * keep[t])[:, : len(rows)] for part in (h, c)]
            _, *new = torch.lstm(rows[None], kept, stack.weights[0][:4], True, 1, 0.0, True, False, False)
            h, c = (torch.cat([a, b[:, len(rows) :]], 1) for a, b in zip(new, (h, c), strict=True))
            history.append(new)
        whole = [torch.cat(parts, 1).view(*x.shape[:-1], -1) for parts in zip(*history, strict=True)]
        return whole[: 1 + every_layer], h[:, order.argsort()], c[:, order.argsort()]

    with warnings.catch_warnings(action="error"):
        ours = results(stock_stack, arguments)
    runs = zip(
        ours, results(loop, arguments), results(reference.lstm_stack, arguments, torch.float64), strict=True
    )
    assert_accurate(
        {
            n: Errors(relative_error(a, exact), relative_error(b, exact))
            for n, (a, b, exact) in enumerate(runs)
        }
    )


def test_the_bias_gradient_of_a_large_packed_batch_is_as_accurate_as_torchs():
    assert takes_packed(*case(64, 512, packed=True)[0][:2], 16, False, True)
    assert_lstm_accurate(64, 512, 16, 16, lengths=uneven(64, 512))


@ways
@pytest.mark.parametrize("every_layer", [False, True])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_nothing_crosses_a_reset(way, every_layer, poison):
    sequences, state, stack = case(12, 3, 0, num_layers=2, bidirectional=True, every_layer=every_layer)
    sequences.resets[[0, 4, 7], 1] = True

    def run(value):
        (given, (h, c), _), _ = with_leaves((sequences, state, stack))
        x, h, c = given.x, h.detach().clone(), c.detach().clone()
        x.data = x.data.clone()
        x.data[4:7, 1] = h[::2, 1] = c[::2, 1] = value
        outputs, cells, last = stock_stack(given, (h, c), stack)
        upstream = torch.ones_like(outputs[-1])
        upstream[4:7, 1] = value
        histories = [*outputs, *cells, *torch.autograd.grad(outputs[-1], x, upstream)]
        return [
            *last,
            *(t[:, ::2] for t in histories),
            *(t[[0, 1, 2, 3, 7, 8, 9, 10, 11], 1] for t in histories),
        ]

    with by_way_of(way):
        torch.testing.assert_close(run(poison), run(1.0), atol=0, rtol=0)


class Counting(TorchDispatchMode):
    calls = elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.calls += 1
        self.elements += sum(t.numel() for t in tree_leaves(result) if isinstance(t, torch.Tensor))
        return result


def cost(*sizes, **options):
    arguments = case(*sizes, **options)
    with Counting() as counted:
        results(stock_stack, arguments)
    return counted


@pytest.mark.parametrize(
    ("share", "packed"), [(0.01, False), (0.05, False), (1, False), (None, True), (0.05, True)]
)
def test_calls_do_not_grow_with_the_steps_and_memory_is_linear(share, packed):
    with by_way_of("blocks"):
        short, long = (cost(steps, 32, share, packed) for steps in (256, 2048))
    assert long.calls < min(1.5 * short.calls, 1024)
    assert long.elements < 1.5 * 8 * short.elements


def test_cells_add_a_few_calls_when_the_steps_double():
    calls = [cost(steps, 2, every_layer=True).calls for steps in (512, 1024, 2048)]
    assert calls[2] - calls[1] == calls[1] - calls[0] < 60


def test_one_long_segment_does_not_pad_many_short_ones():
    resets = torch.ones(1000, 2, dtype=torch.bool)
    resets[:, 0] = False
    (blocks,) = stock_blocks.lay_out(torch.full((1000,), 2), resets.flatten(), 1, case(1, 1)[2].weights[0])
    assert blocks.shapes == [(1, 1001), (999, 1)]


@ways
def test_dropout_and_dropconnect_draw_the_references_masks(way):
    sequences, state, stack = case(
        9, 3, 0.2, num_layers=3, bidirectional=True, every_layer=True, dtype=torch.float64
    )
    with by_way_of(way):
        assert_matches_reference((sequences, state, stack._replace(dropout=0.4, weight_dropout=0.5)), 1e-12)


@pytest.mark.parametrize(("steps", "share"), [(1, None), (9, None), (9, 0.3)])
def test_the_state_and_weights_may_be_wider_than_the_products(steps, share):
    sequences, state, stack = case(steps, 3, share, every_layer=True)
    arguments = sequences, state, stack._replace(dtype=torch.bfloat16)
    ours = results(torch.autocast("cpu", torch.float16)(stock_stack), arguments)  # which must have no say
    assert [t.dtype for t in ours] == [torch.bfloat16] + [torch.float32] * 10
    assert not torch.equal(ours[3], ours[3].bfloat16().float())
    assert_matches_reference(arguments, 0.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("packed", "bias"), [(False, True), (True, False)])
def test_second_derivatives(dtype, packed, bias):
    arguments = case(9, 3, 0.2, packed, dtype=dtype, bidirectional=True, every_layer=True, bias=bias)

    def second(run, dtype):
        given, leaves = with_leaves(arguments, dtype)
        first = torch.autograd.grad(
            sum(t.square().sum() for t in tree_leaves(run(*given))), leaves, create_graph=True
        )
        return [g.float() for g in torch.autograd.grad(sum(g.square().sum() for g in first), leaves)]

    with by_way_of("blocks"):
        ours = second(stock_stack, dtype)
    torch.testing.assert_close(ours, second(reference.lstm_stack, torch.float64), atol=1e-3, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_transforms_also_over_a_batch_of_masks(transform):
    sequences, state, stack = case(5, 2, bidirectional=True)
    masks = torch.rand(3, 5, 2) < 0.3

    def jacobian(run, resets):
        return transform(lambda x: run(Sequences(x, resets=resets), state, stack).outputs[0])(sequences.x)

    ours = torch.vmap(lambda resets: jacobian(stock_stack, resets))(masks)
    torch.testing.assert_close(ours, torch.stack([jacobian(reference.lstm_stack, mask) for mask in masks]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("steps", [1, 4])
def test_a_trace_does_not_fix_the_mask(steps):
    (x, _, _, resets), state, stack = tree_map_only(torch.Tensor, torch.detach, case(steps, 3, 0))

    def run(x, resets):
        return stock_stack(Sequences(x, resets=resets), state, stack).outputs[0]

    torch.testing.assert_close(torch.jit.trace(run, (x, resets))(x, ~resets), run(x, ~resets))


@pytest.mark.parametrize(("steps", "share"), [(1, 0.5), (6, None), (6, 0.3)])
def test_under_torch_compile(steps, share):
    arguments = case(steps, 3, share, every_layer=True)
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(stock_stack, backend=backend, fullgraph=steps == 1)
    torch.testing.assert_close(results(compiled, arguments), results(stock_stack, arguments))
    assert any("lstm" in graph.code for graph in graphs) == (steps == 1)


@pytest.mark.parametrize("bias", [True, False])
def test_weights_for_cudnn_lie_in_one_buffer_with_the_biases_last(bias):
    (weights,) = case(1, 1, bias=bias, proj_size=3)[2].weights
    laid_out = in_one_buffer(weights)
    assert [w.storage_offset() for w in laid_out] == [0, 120, 210, 234, 192]
    assert len({w.untyped_storage().data_ptr() for w in laid_out}) == 1
    assert all(
        not new.any() if old is None else torch.equal(new, old)
        for new, old in zip(laid_out, weights, strict=True)
    )


@pytest.mark.parametrize(
    ("steps", "gradients", "taken"), [(200, True, True), (10, True, False), (200, False, False)]
)
def test_long_packed_batches_are_ours_in_training(steps, gradients, taken):
    sequences, _, _ = case(steps, 16, packed=True)
    assert takes_packed(sequences.x, sequences.batch_sizes, 128, False, gradients) == taken
