"""The study's loss: the next word, later words and mean embeddings, with the word terms sharing a pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.nn.cross_entropy import can_fuse, linear_cross_entropy
from prescient_fast.ops.head import MOST_EARLY_INPUTS, head_losses
from prescient_fast.ops.head_reference import IGNORE, Losses, Targets, reduce
from prescient_fast.ops.head_route import size_obstacle
from prescient_fast.ops.precision import at_least_fp32

_MOST_TERMS = 256  # in a pass: their weights are a launch's arguments, which are limited to 4 KB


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
    fusing = linear_weight.dim() == 2 and size_obstacle(rows, linear_weight) is None
    totals, parts = [], {}
    alike: dict[int, list[tuple[int, FutureWords]]] = {}  # by their number of rows
    for index, (term, weight) in enumerate(zip(terms, weights, strict=True)):
        if (
            fusing
            and isinstance(term, FutureWords)
            and can_fuse(term.input, linear_weight, term.bias, term.target)
        ):
            alike.setdefault(term.target.numel(), []).append((index, term))
        else:
            mean = _mean_loss(term, linear_weight)
            totals.append(weight * mean)
            parts[index] = mean.detach()
    for size, same in alike.items():
        # With more inputs than this, a pass would have to compute its logits twice.
        most = min(max(1, MOST_EARLY_INPUTS // (size * linear_weight.shape[1])), _MOST_TERMS)
        for start in range(0, len(same), most):
            indices, fused = zip(*same[start : start + most], strict=True)
            losses = _word_losses(fused, [weights[index] for index in indices], linear_weight)
            if len(fused) == len(terms):
                return losses.total, losses.groups
            totals.append(losses.total)
            parts.update(zip(indices, losses.groups, strict=True))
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
    terms: Sequence[FutureWords], weights: Sequence[float | Tensor], linear_weight: Tensor
) -> Losses:
    """One pass for terms with the same number of rows."""
    x = _joined([term.input.reshape(-1, term.input.shape[-1]) for term in terms])
    words, biases = _joined([term.target.flatten() for term in terms]), None
    if any(term.bias is not None for term in terms):
        own = [linear_weight.new_zeros(len(linear_weight)) if t.bias is None else t.bias for t in terms]
        biases = _joined([bias[None] for bias in own])
    numbers = [1.0 if isinstance(weight, Tensor) else float(weight) for weight in weights]
    if not any(isinstance(weight, Tensor) for weight in weights):
        return head_losses(x, linear_weight, biases, Targets(words, numbers, "mean or 0"))
    ones = x.new_ones(len(x) // len(terms), dtype=at_least_fp32(x.dtype))
    row_weights = torch.cat([ones * weight if isinstance(weight, Tensor) else ones for weight in weights])
    losses = head_losses(x, linear_weight, biases, Targets(words, numbers, "mean or 0", IGNORE, row_weights))
    return Losses(losses.total, reduce(losses.rows, Targets(words, numbers, "mean or 0")).groups, losses.rows)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
