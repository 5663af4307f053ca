"""The embedding lookup with its two dropouts, and a gradient that is the same on every run."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.gpu import cdiv, on_gpu
from prescient_fast.ops.autograd import differentiable_gradients, in_memory, needs_gradient, needs_reference
from prescient_fast.ops.dropout import keep_factors
from prescient_fast.ops.small_kernels import drawn_like, kernels_of, launcher, runs_on_kernel

_MOST_TOKENS = 2**15  # the kernel's sort is quadratic, and counts in 16 bits
_FEW_WORDS = 1024  # for so few, CUDA's embedding sums its gradient in an order that differs from run to run


def embed(
    tokens: Tensor,  # (steps, batch)
    weight: Tensor,  # (vocabulary, width)
    word_dropout: float = 0.0,  # of whole words, wherever they occur
    input_dropout: float = 0.0,  # of columns, with one mask for each sequence
    dtype: torch.dtype | None = None,  # of the result; the weight's unless given
) -> Tensor:
    shares, dtype = (float(word_dropout), float(input_dropout)), dtype or weight.dtype
    drops = any(shares)

    def sample(generator: torch.Generator) -> tuple[Any, ...]:
        words = torch.randint(7, (14, 20), generator=generator, device=weight.device)
        matrix = drawn_like(weight, generator, 8, 144 if weight.shape[1] % 16 == 0 else 140)
        return matrix, words, _noise(words, matrix, generator) if drops else None, shares, dtype

    fused = (
        (drops or needs_gradient(weight))  # otherwise torch's gather leaves nothing to gain
        and (tokens.dim(), weight.dim(), tokens.dtype, tokens.device) == (2, 2, torch.int64, weight.device)
        and 0 < tokens.numel() <= _MOST_TOKENS
        and runs_on_kernel("embedding", (weight,), (drops, dtype), (_Embedding.apply, reference), sample)
    )
    noise = _noise(tokens, weight) if drops else None
    return (_Embedding.apply if fused else reference)(weight, tokens, noise, shares, dtype)


def _noise(tokens: Tensor, weight: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """A value for each word, then one for each column of each sequence."""
    size = weight.shape[0] + tokens.shape[1:].numel() * weight.shape[1]
    return torch.rand(size, generator=generator, device=weight.device, dtype=torch.float32)


def reference(
    weight: Tensor, tokens: Tensor, noise: Tensor | None, shares: tuple[float, float], dtype: torch.dtype
) -> Tensor:
    words = weight.shape[0]
    by_index = on_gpu(weight) and words < _FEW_WORDS and needs_gradient(weight)
    x = weight[tokens] if by_index else F.embedding(tokens, weight)
    if noise is not None:
        x = x * keep_factors(noise[tokens][..., None], shares[0], x.dtype)
        x = x * keep_factors(noise[words:].view(x.shape[1:]), shares[1], x.dtype)
    return x.to(dtype)


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, tokens: Tensor, noise: Any, shares: Any, dtype: Any) -> Tensor:
        kernels, tokens, count = kernels_of("embedding"), tokens.contiguous(), tokens.numel()
        y = weight.new_empty((*tokens.shape, weight.shape[1]), dtype=dtype)
        order = weight.new_empty((3, count), dtype=torch.int32)
        ctx.numbers = count, tokens.shape[1], *weight.shape, *shares
        launcher(kernels.embedding_kernel, debug=True, sanitize_overflow=False)(
            (cdiv(count, kernels.BAND.value),), weight.contiguous(), tokens, noise, y, order, *ctx.numbers
        )
        ctx.save_for_backward(weight, tokens, noise, order)
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        weight, tokens, noise, order = ctx.saved_tensors
        if needs_reference([upstream]):
            rest = tokens, noise, ctx.numbers[-2:], upstream.dtype
            (gradient,) = differentiable_gradients(lambda w: [reference(w, *rest)], [weight], [upstream])
            return gradient, None, None, None, None
        kernels, gradient = kernels_of("embedding"), weight.new_zeros(weight.shape)
        grid = tokens.numel(), cdiv(weight.shape[1], kernels.COLUMNS.value)
        launcher(kernels.embedding_backward_kernel)(
            grid, in_memory(upstream).contiguous(), tokens, noise, order, gradient, *ctx.numbers
        )
        return gradient, None, None, None, None
