"""The two activation penalties of Merity et al. (2018): on size, and on change from step to step."""

from torch import Tensor

from prescient_fast.ops.precision import at_least_fp32


def activation_penalty(output: Tensor, dropped: Tensor, alpha: float, beta: float) -> Tensor:
    """`alpha * mean(dropped²) + beta * mean(diff(output)²)`, in at least fp32. Both are (steps, ...).

    A single step has no change to penalise.
    """
    dtype = at_least_fp32(output.dtype)
    change = output.to(dtype).diff(dim=0)
    return alpha * dropped.to(dtype).square().mean() + beta / max(change.numel(), 1) * change.square().sum()
