"""The study's loss: the next word, later words and mean embeddings, with all word rows in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.nn.cross_entropy import can_fuse, linear_cross_entropy
from prescient_fast.ops.head import IGNORE, MOST_EARLY_INPUTS, size_obstacle, weighted_loss
from prescient_fast.ops.precision import at_least_fp32
from prescient_fast.ops.reference import Targets


class FutureWords(NamedTuple):
    """A cross-entropy term: vectors that are scored against the output matrix to name a later word."""

    input: Tensor  # (..., width)
    target: Tensor  # (...), word ids; -100 leaves a row out
    bias: Tensor | None = None  # (vocabulary,)


class FutureBag(NamedTuple):
    """A 1 − cosine term: vectors that should point along the mean embedding of the coming words."""

    input: Tensor  # (..., width)
    target: Tensor  # (..., window), word ids; a -100 among them leaves the row out
    embedding: Tensor | None = None  # the output matrix, unless given; it gets no gradient from this term


class PrescientLoss(NamedTuple):
    total: Tensor
    next_word: Tensor  # detached
    futures: Tensor  # (len(futures),), unweighted and detached


def prescient_loss(
    input: Tensor,  # (..., width)
    linear_weight: Tensor,  # (vocabulary, width)
    target: Tensor,  # (...)
    *,
    linear_bias: Tensor | None = None,
    futures: Sequence[FutureWords | FutureBag] = (),
    future_weight: float | Tensor = 1.0,
) -> PrescientLoss:
    """The next word's loss + `future_weight` × the sum of the future losses, in at least fp32.

    Each loss is a mean over its own rows, and is 0 if all of them are left out.
    """
    terms = [FutureWords(input, target, linear_bias), *futures]
    total, parts = joint_loss(terms, [1.0, *[future_weight] * len(futures)], linear_weight)
    return PrescientLoss(total, parts[0], parts[1:])


def joint_loss(
    terms: Sequence[FutureWords | FutureBag], weights: Sequence[float | Tensor], linear_weight: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted sum of the terms' mean losses, and those means, detached."""
    rows = sum(term.target.numel() for term in terms if isinstance(term, FutureWords))
    fusing = size_obstacle(rows, linear_weight) is None
    totals, parts, room = [], {}, 0
    passes: list[dict[int, tuple[FutureWords, float | Tensor]]] = []
    for index, (term, weight) in enumerate(zip(terms, weights, strict=True)):
        if (
            fusing
            and isinstance(term, FutureWords)
            and can_fuse(term.input, linear_weight, term.bias, term.target)
        ):
            if term.input.numel() > room:  # a larger pass would have to compute its logits twice
                passes.append({})
                room = MOST_EARLY_INPUTS
            passes[-1][index] = (term, weight)
            room -= term.input.numel()
        else:
            mean = _mean_loss(term, linear_weight)
            totals.append(weight * mean)
            parts[index] = mean.detach()
    for fused in passes:
        total, means = _word_losses(list(fused.values()), linear_weight)
        totals.append(total)
        parts.update(zip(fused, means, strict=True))
    return sum(totals[1:], totals[0]), torch.stack([parts[index] for index in range(len(terms))])


def bag_cosines(bag: FutureBag, embedding: Tensor) -> Tensor:
    """Each row's cosine with its window's mean embedding. Rows that are left out hold no meaning."""
    rows, dtype = bag.target.shape[:-1], at_least_fp32(bag.input.dtype)
    if bag.input.shape != (*rows, embedding.shape[1]):
        raise ValueError(
            f"expected a bag input of shape {(*rows, embedding.shape[1])}, got {tuple(bag.input.shape)}"
        )
    words = torch.where(bag.target == IGNORE, 0, bag.target).reshape(-1, bag.target.shape[-1])
    mean = F.embedding_bag(words, embedding.detach()).view(bag.input.shape)
    return F.cosine_similarity(bag.input.to(dtype), mean.to(dtype), dim=-1)


def _mean_loss(term: FutureWords | FutureBag, linear_weight: Tensor) -> Tensor:
    if isinstance(term, FutureWords):
        kept = term.target != IGNORE
        losses = linear_cross_entropy(
            term.input, linear_weight, term.target, linear_bias=term.bias, reduction="none"
        )
    else:
        kept = (term.target != IGNORE).all(-1)
        losses = 1 - bag_cosines(term, linear_weight if term.embedding is None else term.embedding)
    return _masked_mean(losses.to(at_least_fp32(losses.dtype)), kept)


def _masked_mean(losses: Tensor, kept: Tensor) -> Tensor:
    return torch.where(kept, losses, 0).sum() / kept.sum().clamp(min=1)


def _word_losses(
    weighted: list[tuple[FutureWords, float | Tensor]], linear_weight: Tensor
) -> tuple[Tensor, list[Tensor]]:
    dtype = at_least_fp32(linear_weight.dtype)
    inputs, words, kept, row_weights, biases = [], [], [], [], []
    for term, weight in weighted:
        inputs.append(term.input.reshape(-1, term.input.shape[-1]))
        kept.append(term.target.flatten() != IGNORE)
        words.append(torch.where(kept[-1], term.target.flatten(), 0))
        row_weights.append(kept[-1].to(dtype) * weight / kept[-1].sum().clamp(min=1))
        biases.append(linear_weight.new_zeros(len(linear_weight)) if term.bias is None else term.bias)
    targets = Targets(_joined(words), [len(rows) for rows in words])
    total, losses = weighted_loss(
        _joined(inputs), linear_weight, torch.stack(biases), targets, _joined(row_weights)
    )
    return total, list(map(_masked_mean, losses.split(targets.group_sizes), kept))


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
