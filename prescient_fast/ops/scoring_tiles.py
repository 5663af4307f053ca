"""Each row's normaliser, first choice and entropy by torch's own operations, a few logits at a time.

On a CPU, a tile of logits stays in the cache from its product to its sum. No maximum is subtracted, since
a model's logits seldom leave the range of the exponential; the rows whose logits do are done again.
"""

import math

import numpy as np
import torch
from torch import Tensor

from prescient_fast.gpu import on_gpu

TILE = 2**18  # logits for each thread
TILE_ROWS = 512  # likewise
FEWEST_FOR_TILES = 2**20  # logits in all
LOGITS_AT_ONCE = 2**23  # without tiles
SAFE_POWER = 80  # fp32 reaches 2**127, and entropy needs some room above the sum

Results = tuple[Tensor, Tensor | None, Tensor | None]


def scores_by_torch(
    x: Tensor,  # (rows, width), fp32 or fp64 like the next two
    weight: Tensor,  # (vocabulary, width)
    bias: Tensor,  # (vocabulary,), which may hold -inf
    choice: bool,
    entropy: bool,
) -> Results:
    """In nats: the logsumexp of each row's logits, then their argmax and their entropy if wanted."""
    if not x.is_cpu or on_gpu(x) or len(x) * len(weight) < FEWEST_FOR_TILES:
        return _in_whole_rows(x, weight, bias, choice, entropy)
    in_base_2 = (bias / math.log(2)).clamp(min=-1e30)  # 0 * -inf would be NaN
    parts = (x / math.log(2)).split(TILE_ROWS * torch.get_num_threads())
    results = _joined([_in_tiles(rows, weight, in_base_2, choice, entropy) for rows in parts])
    if (unsafe := ~(results[0].abs() < SAFE_POWER * math.log(2))).any():
        for whole, again in zip(
            results, _in_whole_rows(x[unsafe], weight, bias, choice, entropy), strict=True
        ):
            if whole is not None and again is not None:
                whole[unsafe] = again
    return results


def _in_tiles(x: Tensor, weight: Tensor, bias: Tensor, choice: bool, entropy: bool) -> Results:
    """The logits are in base 2, whose powers cost half as much."""
    size = max(1, TILE * torch.get_num_threads() // len(x))
    tiles = list(zip(weight.split(size), bias.split(size), strict=True))
    sums, moments, peaks = x.new_empty(3, len(tiles), len(x))
    places = torch.empty(len(tiles), len(x), dtype=torch.int64)
    for index, (words, biases) in enumerate(tiles):
        logits = torch.addmm(biases, x, words.T)
        if choice:  # NumPy's argmax is vectorised, and torch's is not
            np.argmax(logits.numpy(), 1, out=places[index].numpy())
            peaks[index] = logits.gather(1, places[index, :, None])[:, 0]
        powers = logits.exp2() if entropy else logits.exp2_()
        torch.sum(powers, 1, out=sums[index])
        if entropy:
            torch.sum(powers.mul_(logits), 1, out=moments[index])
    total, choices, entropies = sums.sum(0), None, None
    if choice:
        best = peaks.argmax(0)
        choices = best * size + places.gather(0, best[None])[0]
    if entropy:
        entropies = (total.log() - moments.sum(0) / total * math.log(2)).clamp(min=0)
    return total.log(), choices, entropies


def _in_whole_rows(x: Tensor, weight: Tensor, bias: Tensor, choice: bool, entropy: bool) -> Results:
    parts: list[Results] = []
    for rows in x.split(max(1, LOGITS_AT_ONCE // len(weight))):
        logits = torch.addmm(bias, rows, weight.T)
        entropies = torch.special.entr(logits.softmax(1)).sum(1) if entropy else None
        parts.append((logits.logsumexp(1), logits.argmax(1) if choice else None, entropies))
    return _joined(parts)


def _joined(parts: list[Results]) -> Results:
    normalisers, choices, entropies = (
        [each for each in kind if each is not None] for kind in zip(*parts, strict=True)
    )
    return (
        torch.cat(normalisers),
        torch.cat(choices) if choices else None,
        torch.cat(entropies) if entropies else None,
    )
