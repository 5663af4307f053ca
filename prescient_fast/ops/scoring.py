"""What evaluation wants of each row's softmax, from one pass over the logits and without gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.backend import requested_backend, use_kernel
from prescient_fast.ops.first_use import first_use_obstacle
from prescient_fast.ops.head_reference import IGNORE
from prescient_fast.ops.head_route import TOLERANCES, fits, kernel_obstacle, precision_of, sample_like
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype, no_autocast
from prescient_fast.ops.scoring_tiles import scores_by_torch

_FEWEST_ROWS = 64


class Scores(NamedTuple):
    """Each is shaped as the rows, in nats and at least fp32. What was not asked for is empty."""

    log_normaliser: Tensor  # logsumexp of the logits
    loss: Tensor  # 0 where the target is -100
    choice: Tensor  # int64, the first word with the largest logit
    entropy: Tensor


@torch.no_grad()
def score_rows(
    x: Tensor,  # (..., width)
    weight: Tensor,  # (vocabulary, width)
    bias: Tensor | None = None,  # (vocabulary,), which may hold -inf
    target: Tensor | None = None,  # (...)
    *,
    choice: bool = False,
    entropy: bool = False,
) -> Scores:
    """Scores `softmax(F.linear(x, weight, bias))` in bounded memory. Autocast and TF32 apply as to that."""
    rows, words = x.reshape(-1, x.shape[-1]), None if target is None else target.flatten()
    dtype = autocast_dtype(weight)
    with no_autocast(x):
        if rows.numel() and use_kernel(_obstacle(rows, weight, bias, words, choice, entropy, dtype)):
            parts = _by_kernels(rows, weight, bias, words, choice, entropy, precision_of(weight, dtype))
        else:
            parts = _by_torch(rows, weight, bias, words, choice, entropy)
    return Scores(*(rows.new_empty(0) if part is None else part.view(x.shape[:-1]) for part in parts))


def _obstacle(
    x: Tensor, weight: Tensor, bias: Tensor | None, words: Tensor | None, choice: bool, entropy: bool,
    dtype: torch.dtype,
) -> str | None:  # fmt: skip
    if obstacle := kernel_obstacle(weight, dtype):
        return obstacle
    if torch.compiler.is_compiling() or not fits(x, weight, bias, words):
        return "only plain tensors whose shapes agree are scored on the kernels"
    if len(x) < _FEWEST_ROWS and requested_backend() != "triton":
        return "so few rows do not repay a copy of the weights"
    precision = precision_of(weight, dtype)

    def check(generator: torch.Generator) -> tuple[list[tuple[Tensor, Tensor]], float]:
        rows, matrix, biases, targets = sample_like(
            x, weight, None if bias is None else bias[None], 1, generator
        )
        case = rows, matrix, None if biases is None else biases[0], None if words is None else targets
        ours, exact = _by_kernels(*case, choice, entropy, precision), _by_torch(*case, choice, entropy)
        pairs = [(a, b) for a, b in zip(ours, exact, strict=True) if a is not None and b is not None]
        logits = rows.double() @ matrix.double().T + (0 if biases is None else biases)
        # Rounding may swap two words that are nearly level, so a choice is judged by its logit.
        return [
            (a, b) if a.is_floating_point() else (logits.gather(1, a[:, None]), logits.gather(1, b[:, None]))
            for a, b in pairs
        ], TOLERANCES[precision]

    variant = precision, x.dtype, weight.dtype, bias is None, words is None, choice, entropy
    return first_use_obstacle("scoring", variant, x.device, check)


def _by_kernels(
    x: Tensor, weight: Tensor, bias: Tensor | None, words: Tensor | None, choice: bool, entropy: bool,
    precision: str,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    from prescient_fast.ops.scoring_fused import scores_by_kernels

    return scores_by_kernels(x, weight, bias, words, choice, entropy, precision)


def _by_torch(
    x: Tensor, weight: Tensor, bias: Tensor | None, words: Tensor | None, choice: bool, entropy: bool
) -> tuple[Tensor | None, ...]:
    dtype = at_least_fp32(weight.dtype)
    x, weight = x.to(dtype), weight.to(dtype)
    bias = weight.new_zeros(len(weight)) if bias is None else bias.to(dtype)
    normalisers, choices, entropies = scores_by_torch(x, weight, bias, choice, entropy)
    if words is None:
        return normalisers, None, choices, entropies
    kept = words != IGNORE
    words = words.where(kept, 0)
    logits = (x * weight.index_select(0, words)).sum(1) + bias[words]
    return normalisers, (normalisers - logits).clamp(min=0).where(kept, 0), choices, entropies
