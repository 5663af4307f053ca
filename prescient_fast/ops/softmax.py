"""The head's first product: each row's loss, and its softmax up to a factor, stored once."""

from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.precision import tf32_in_linear

FP16_HEADROOM = 2**15  # probabilities are stored this much larger, clear of fp16's subnormals
_LARGEST_LOSS_UNSHIFTED = 30.0  # e^30 and its inverse leave bf16 room for the other factors


class Softmax(NamedTuple):
    """(rows,) each. A word other than the target has the probability `stored * scale`."""

    loss: Tensor
    miss: Tensor  # 1 - the target's probability, without the cancellation
    scale: Tensor


def _normalise(target_logit: Tensor, peak: Tensor, others: Tensor) -> Softmax:
    """From `others = sum(exp(logit - peak))` over all but the target, for terms stored in that form."""
    gap = target_logit - peak
    excess = others + gap.expm1()
    scale = (1 + excess).reciprocal()
    return Softmax(excess.log1p() - gap, others * scale, scale)


def softmax_by_torch(x: Tensor, weight: Tensor, bias: Tensor, target: Tensor, stored: Tensor) -> Softmax:
    torch.addmm(bias, x, weight.T, out=stored)
    target_logit, peak = stored.gather(1, target[:, None])[:, 0], stored.amax(1)
    stored.sub_(peak[:, None]).exp_().scatter_(1, target[:, None], 0)
    return _normalise(target_logit, peak, stored.sum(1))


def softmax_by_kernel(x: Tensor, weight: Tensor, bias: Tensor, target: Tensor, stored: Tensor) -> Softmax:
    """The terms must be shifted as they are stored, before any row's peak is known.

    With fp32's range the target's logit serves, and the rare tiles where it does not are done again.
    fp16 has no such slack, so there the first pass only finds the peaks. An empty `stored` keeps nothing.
    """
    from prescient_fast.kernels.head import Logits, Output, exp_logits
    from prescient_fast.kernels.tiles import describe, plan_head

    tile = plan_head(x.itemsize, tf32_in_linear(x), describe(x.device))
    logits, narrow = Logits(x, weight, bias, target), x.dtype == torch.float16
    target_logit = (x.float() * weight[target]).sum(1) + bias[target]
    statistics = bias.new_empty(2, len(weight) // tile.words, len(x))
    exp_logits(logits, tile, Output(stored, target_logit) if len(stored) and not narrow else None, statistics)
    peaks, sums = statistics
    peak = torch.maximum(peaks.amax(0), target_logit)
    softmax = _normalise(target_logit, peak, peaks.sub_(peak).exp_().mul_(sums).sum(0))
    if not len(stored):
        return softmax
    if narrow:
        exp_logits(logits, tile, Output(stored, peak, gain=softmax.scale * FP16_HEADROOM))
        return softmax._replace(scale=torch.full_like(peak, 1 / FP16_HEADROOM))
    again = softmax.loss > _LARGEST_LOSS_UNSHIFTED
    shift = torch.where(again, peak, target_logit)
    exp_logits(logits, tile, Output(stored, shift, wanted=again))
    return softmax._replace(scale=softmax.scale * (shift - peak).exp())
