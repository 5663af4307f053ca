"""What evaluation wants of each row's softmax, from one pass over the logits and without gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.head import IGNORE
from prescient_fast.ops.precision import at_least_fp32, no_autocast
from prescient_fast.ops.scoring_tiles import scores_by_torch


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
    rows, dtype = x.reshape(-1, x.shape[-1]), at_least_fp32(weight.dtype)
    with no_autocast(x):
        rows, weight = rows.to(dtype), weight.to(dtype)
        bias = weight.new_zeros(len(weight)) if bias is None else bias.to(dtype)
        normalisers, choices, entropies = scores_by_torch(rows, weight, bias, choice, entropy)
        losses = None
        if target is not None:
            kept = target.flatten() != IGNORE
            words = torch.where(kept, target.flatten(), 0)
            logits = (rows * weight.index_select(0, words)).sum(1) + bias[words]
            losses = torch.where(kept, (normalisers - logits).clamp(min=0), 0)
    parts = (normalisers, losses, choices, entropies)
    return Scores(*(rows.new_empty(0) if part is None else part.view(x.shape[:-1]) for part in parts))
