"""The embedding lookup with its two dropouts, and a gradient that is the same on every run."""

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.dropout import keep_factors, locked_dropout


def embed(
    tokens: Tensor,  # (steps, batch)
    weight: Tensor,  # (vocabulary, width)
    word_dropout: float = 0.0,  # of whole words, wherever they occur
    input_dropout: float = 0.0,  # of columns, with one mask for each sequence
    dtype: torch.dtype | None = None,  # of the result; the weight's unless given
) -> Tensor:
    x = F.embedding(tokens, weight)
    if word_dropout:
        x = x * keep_factors(torch.rand(len(weight), 1, device=x.device), word_dropout)[tokens]
    return locked_dropout(x, input_dropout).to(dtype or weight.dtype)
