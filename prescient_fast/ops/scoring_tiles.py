"""Each row's normaliser, first choice and entropy by torch's own operations, a few rows at a time."""

import torch
from torch import Tensor

_LOGITS_AT_ONCE = 2**23


def scores_by_torch(
    x: Tensor,  # (rows, width), fp32 or fp64 like the next two
    weight: Tensor,  # (vocabulary, width)
    bias: Tensor,  # (vocabulary,), which may hold -inf
    choice: bool,
    entropy: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """In nats: the logsumexp of each row's logits, then their argmax and their entropy if wanted."""
    normalisers, choices, entropies = [], [], []
    for rows in x.split(max(1, _LOGITS_AT_ONCE // len(weight))):
        logits = torch.addmm(bias, rows, weight.T)
        normalisers.append(logits.logsumexp(1))
        if choice:
            choices.append(logits.argmax(1))
        if entropy:
            entropies.append(torch.special.entr(logits.softmax(1)).sum(1))
    return (
        torch.cat(normalisers),
        torch.cat(choices) if choice else None,
        torch.cat(entropies) if entropy else None,
    )
