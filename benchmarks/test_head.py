"""The fused losses beside `F.cross_entropy(F.linear(...))`. Sizes are rows × width × vocabulary."""

import pytest
import torch
import torch.nn.functional as F

from benchmarks.harness import DEVICE, ON_GPU, as_called, best, worst_error
from prescient_fast import FutureWords, linear_cross_entropy, prescient_loss
from prescient_fast.gpu import aligned

POSTER = (5600, 400, 33278) if ON_GPU else (1000, 128, 10001)
OTHERS = (
    [(8192, 1024, 50257), (700, 650, 10000), (64, 400, 33278), (16384, 128, 256)]
    if ON_GPU
    else [(32, 64, 500)]
)
FUTURE_WEIGHT = 0.1

contenders = pytest.mark.parametrize("contender", best(padded=[True], compiled=True) + as_called(), ids=str)


def ours(weight, terms):
    (x, target, bias), *futures = terms
    if not futures:
        return linear_cross_entropy(x, weight, target, linear_bias=bias)
    futures = [FutureWords(*term) for term in futures]
    return prescient_loss(
        x, weight, target, linear_bias=bias, futures=futures, future_weight=FUTURE_WEIGHT
    ).total


def stock(weight, terms):
    next_word, *futures = (F.cross_entropy(F.linear(x, weight, bias), target) for x, target, bias in terms)
    return next_word + FUTURE_WEIGHT * futures[0] if futures else next_word


def work_of(loss, weight, terms):
    leaves = [weight, *(tensor for x, _, bias in terms for tensor in (x, bias))]
    for leaf in leaves:
        leaf.requires_grad_()
    return lambda: torch.autograd.grad(loss(weight, terms), leaves)


def measure_head(measure, contender, size, count):
    rows, width, words = size
    if contender.padded:
        width, words = aligned(width), aligned(words, 128)

    def drawn(*shape, scale=1.0):
        return (scale * torch.randn(shape, device=DEVICE)).to(contender.dtype)

    weight = drawn(words, width, scale=width**-0.5)
    terms = [
        (drawn(rows, width), torch.randint(words, (rows,), device=DEVICE), drawn(words)) for _ in range(count)
    ]
    exact = work_of(
        stock, weight.double(), [(x.double(), target, bias.double()) for x, target, bias in terms]
    )()
    loss = ours if contender.ours else stock
    if contender.compiled:
        torch.compiler.reset()  # or, after a few sizes, it would stop compiling
        loss = torch.compile(loss, dynamic=False, fullgraph=True)
    work = work_of(loss, weight, terms)
    measure(" × ".join(map(str, size)), contender, work, worst_error(work(), exact), calls=5 if ON_GPU else 2)


@contenders
@pytest.mark.parametrize("size", [POSTER, *OTHERS], ids=str)
def test_head(measure, size, contender):
    measure_head(measure, contender, size, 1)


@contenders
def test_head_with_a_future_loss(measure, contender):
    measure_head(measure, contender, POSTER, 2)
