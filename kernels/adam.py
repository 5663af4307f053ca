"""Clipping, L2, Adam and the running average of the weights, in one pass over each tensor."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


@triton.jit
def adam_kernel(
    Weight: tl.tensor,
    Gradient: tl.tensor,
    First: tl.tensor,
    Second: tl.tensor,
    Average: tl.tensor,
    Clip: tl.tensor,
    Knobs: tl.tensor,
    rate: tl.tensor,
    l2: tl.tensor,
    first_share: tl.tensor,  # 1 − β₁
    second_share: tl.tensor,  # 1 − β₂
    epsilon: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    rate_scale, second_scale, average_share = tl.load(Knobs), tl.load(Knobs + 1), tl.load(Knobs + 2)

    weight = tl.load(Weight + at, inside, 0.0)
    gradient = tl.load(Gradient + at, inside, 0.0) * tl.load(Clip) + l2 * weight
    first = tl.load(First + at, inside, 0.0)
    first += first_share * (gradient - first)
    second = tl.load(Second + at, inside, 0.0)
    second += second_share * (gradient * gradient - second)
    weight -= rate * rate_scale * first / (tl.sqrt(second * second_scale) + epsilon)
    average = tl.load(Average + at, inside, 0.0)

    tl.store(Weight + at, weight, inside)
    tl.store(First + at, first, inside)
    tl.store(Second + at, second, inside)
    tl.store(Average + at, average + average_share * (weight - average), inside)


def adam(
    tensors: tuple[Tensor, ...],  # weight, gradient, both moments and the average: contiguous fp32
    clip: Tensor,  # ()
    knobs: Tensor,  # (3,)
    constants: tuple[float, ...],  # from `rate` to `epsilon`
) -> None:
    size = tensors[0].numel()
    adam_kernel[(triton.cdiv(size, BLOCK),)](*tensors, clip, knobs, *constants, size, BLOCK=BLOCK)
