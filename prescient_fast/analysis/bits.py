"""Surprisal and entropy in bits, from the vectors that the output layer reads."""

import math

import torch
from torch import Tensor

from prescient_fast.nn.cross_entropy import linear_cross_entropy
from prescient_fast.ops.precision import no_autocast

BITS_PER_NAT = 1 / math.log(2)
CPU_TILE = (256, 1024)  # rows for each thread, and words: a tile stays in cache through all its passes
CUDA_TILE = (8192, 8192)


def bits(
    x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, entropy: bool = False
) -> dict[str, Tensor]:
    """Each target's "surprisal" under `softmax(x @ weight.T + bias)`, and if asked its "entropy"."""
    if x.is_cuda and not entropy:
        nats = linear_cross_entropy(x, weight, targets, linear_bias=bias, reduction="none")
        return {"surprisal": nats * BITS_PER_NAT}
    rows, words = CUDA_TILE if x.is_cuda else (CPU_TILE[0] * torch.get_num_threads(), CPU_TILE[1])
    x, bias = x.to(weight.dtype) * BITS_PER_NAT, bias * BITS_PER_NAT
    tiles = list(zip(weight.split(words), bias.clamp(min=-1e30).split(words), strict=True))  # 0 * -inf is NaN
    with no_autocast(x):
        log_total, entropies = torch.cat([_softmax(part, tiles, entropy) for part in x.split(rows)], 1)
    surprisals = (log_total - (x * weight[targets]).sum(1) - bias[targets]).clamp(min=0)
    return {"surprisal": surprisals} | ({"entropy": entropies} if entropy else {})


def _softmax(x: Tensor, tiles: list[tuple[Tensor, Tensor]], entropy: bool) -> Tensor:
    """For logits in base 2: each row's log of its sum of powers, and its entropy if that is wanted."""
    peaks, sums, moments = x.new_zeros(3, len(tiles), len(x))
    for index, (weight, bias) in enumerate(tiles):
        logits = torch.addmm(bias, x, weight.T)
        logits -= torch.amax(logits, 1, out=peaks[index])[:, None]
        powers = logits.exp2() if entropy else logits.exp2_()
        torch.sum(powers, 1, out=sums[index])
        if entropy:
            torch.sum(powers.mul_(logits), 1, out=moments[index])
    peak = peaks.amax(0)
    scales = (peaks - peak).exp2()
    total = (scales * sums).sum(0)
    mean_logit = (scales * (moments + sums * (peaks - peak))).sum(0) / total
    return torch.stack([peak + total.log2(), total.log2() - mean_logit])
