"""Losses that fuse the output layer with its cross-entropy."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

IGNORE = -100


class FutureWords(NamedTuple):
    """A cross-entropy term: vectors that are scored against the output matrix to name a later word."""

    input: Tensor  # (..., width)
    target: Tensor  # (...), word ids
    bias: Tensor | None = None  # (vocabulary,)


class FutureBag(NamedTuple):
    """A 1 − cosine term: vectors that should point along the mean embedding of the coming words."""

    input: Tensor  # (..., width)
    target: Tensor  # (..., window), word ids; a row with an ignored id is left out
    embedding: Tensor | None = None  # the output matrix, unless given; it gets no gradient from this term


class PrescientLoss(NamedTuple):
    total: Tensor
    next_word: Tensor  # detached
    futures: Tensor  # (len(futures),), unweighted and detached


def linear_cross_entropy(input, linear_weight, target, *, linear_bias=None, **options):
    logits = F.linear(input, linear_weight, linear_bias)
    loss = F.cross_entropy(logits.flatten(0, -2), target.flatten(), **options)
    return loss.view(target.shape) if loss.dim() else loss


def bag_cosines(bag: FutureBag, embedding: Tensor) -> Tensor:
    """Each row's cosine with its window's mean embedding. Rows with an ignored id hold no meaning."""
    mean = F.embedding_bag(bag.target.flatten(0, -2).clamp(min=0), embedding.detach())
    return F.cosine_similarity(bag.input.flatten(0, -2).float(), mean.float()).view(bag.target.shape[:-1])


def joint_loss(
    terms: Sequence[FutureWords | FutureBag], weights: Sequence[float | Tensor], linear_weight: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted sum of the terms' mean losses, and those means, detached. Word terms share one pass."""
    parts = []
    for term in terms:
        if isinstance(term, FutureWords):
            total = linear_cross_entropy(term.input, linear_weight, term.target, linear_bias=term.bias, reduction="sum")
            parts.append(total / (term.target != IGNORE).sum().clamp(min=1))
        else:
            kept = (term.target != IGNORE).all(-1)
            cosines = bag_cosines(term, linear_weight if term.embedding is None else term.embedding)
            parts.append(((1 - cosines) * kept).sum() / kept.sum().clamp(min=1))
    return sum(w * part for w, part in zip(weights, parts, strict=True)), torch.stack(parts).detach()


def prescient_loss(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    futures: Sequence[FutureWords | FutureBag] = (),
    future_weight: float | Tensor = 1.0,
) -> PrescientLoss:
    terms = [FutureWords(input, target, linear_bias), *futures]
    total, parts = joint_loss(terms, [1.0, *[future_weight] * len(futures)], linear_weight)
    return PrescientLoss(total, parts[0], parts[1:])
