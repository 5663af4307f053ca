"""Dropout with one mask for each sequence, which every step shares."""

import torch
from torch import Tensor


def locked_dropout(x: Tensor, p: float) -> Tensor:
    """For `x` shaped (steps, ...). With `p` at 0 it is `x` itself, and nothing is drawn."""
    if not p:
        return x
    return (x * keep_factors(torch.rand(x.shape[1:], device=x.device), p)).to(x.dtype)


def keep_factors(noise: Tensor, p: float) -> Tensor:
    return (noise >= p) * (1 / (1 - p) if p < 1 else 0.0)
