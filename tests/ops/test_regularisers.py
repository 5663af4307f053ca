"""The embedding with its dropouts, per-sequence dropout and the activation penalties."""

import pytest
import torch

from prescient_fast.ops.dropout import locked_dropout
from prescient_fast.ops.embedding import embed
from prescient_fast.ops.penalty import activation_penalty
from tests.emulator import KernelFault, counted, emulated_gpu

TOKENS = (torch.rand(23, 13, generator=torch.Generator().manual_seed(1)) ** 4 * 50).long()


def lookup(weight, shares=(0.2, 0.4), dtype=torch.bfloat16):
    return embed(TOKENS.to(weight.device), weight, *shares, dtype)


# The operation, its inputs' shapes and dtype, and its launches, forward and backward.
CASES = {
    "embedding": (lookup, [(50, 141)], torch.float32, 4),
    "plain embedding": (lambda weight: lookup(weight, (0, 0), None), [(50, 141)], torch.float32, 3),
    "dropout": (lambda x: locked_dropout(x, 0.3), [(6, 5, 224)], torch.bfloat16, 3),
    "penalty": (lambda *x: activation_penalty(*x, 2, 1), [(6, 5, 112)] * 2, torch.bfloat16, 3),
    "penalty on one step": (lambda *x: activation_penalty(*x, 2, 1), [(1, 5, 112)] * 2, torch.bfloat16, 3),
}


def leaves_of(name, device="cpu"):
    _, shapes, dtype, _ = CASES[name]
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def results(name, leaves, batched=False):
    torch.manual_seed(1)
    y = CASES[name][0](*leaves)
    upstream = torch.randn((2, *y.shape) if batched else y.shape, device=y.device).to(y.dtype)
    return y, *torch.autograd.grad(y, leaves, upstream, is_grads_batched=batched)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_kernel_gives_the_references_results_from_the_same_seed(
    kernel_device, monkeypatch, name, batched
):
    leaves = leaves_of(name, kernel_device)
    ours = results(name, leaves, batched)
    assert ours[0].grad_fn.name() in ("_EmbeddingBackward", "_DropoutBackward", "_PenaltyBackward")
    monkeypatch.setenv("PRESCIENT_BACKEND", "torch")
    torch.testing.assert_close(ours, results(name, leaves, batched))


@pytest.mark.parametrize("name", CASES)
def test_the_launches(name):
    operation, *_, launches = CASES[name]
    leaves = leaves_of(name)
    with emulated_gpu(90, execute=False) as gpu, counted(gpu) as count:
        y = operation(*leaves)
        torch.autograd.grad(y, leaves, y.detach())
    assert count.launches == launches


def test_the_embeddings_gradient_does_not_depend_on_the_order_of_the_warps():
    leaves, gradients = leaves_of("embedding"), []
    for seed in range(2):
        with emulated_gpu(90, seed):
            gradients.append(results("embedding", leaves)[1])
    assert torch.equal(*gradients)


def test_a_token_out_of_range_is_an_error():
    weight, tokens = leaves_of("embedding")[0], torch.tensor([[0, 50]])
    with emulated_gpu(90), pytest.raises(KernelFault, match="assertion"):
        embed(tokens, weight)
    with pytest.raises(IndexError):
        embed(tokens, weight)


def test_masks_are_shared_by_steps_and_drawn_anew_for_each_call():
    first, second = (locked_dropout(torch.ones(3, 40, 50), 0.2) for _ in range(2))
    assert (first == first[0]).all()
    assert first.unique().tolist() == [0, 1.25]
    assert first.mean() == pytest.approx(1, abs=0.05)
    assert not torch.equal(first, second)


def test_a_word_is_dropped_wherever_it_occurs():
    tokens = torch.randperm(2000).view(50, 40) % 500
    y = embed(tokens, torch.ones(500, 3), word_dropout=0.2)
    by_word = y.flatten(0, 1)[tokens.flatten().argsort()].view(500, -1)
    assert (by_word == by_word[:, :1]).all()
    assert (by_word == 0).float().mean() == pytest.approx(0.2, abs=0.06)


def test_the_penalty_of_a_known_case():
    output = torch.tensor([[0.0], [1], [4]])
    assert activation_penalty(output, 2 * torch.ones(3, 1), 10, 1) == 10 * 4 + (1 + 9) / 2


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_new_masks():
    x, graph = torch.ones(3, 40, 50, device="cuda"), torch.cuda.CUDAGraph()
    locked_dropout(x, 0.5)
    with torch.cuda.graph(graph):
        y = locked_dropout(x, 0.5)
    masks = []
    for _ in range(2):
        graph.replay()
        masks.append(y.clone())
    assert not torch.equal(*masks)
