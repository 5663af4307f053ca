"""A training step in which work may wait, past the end of its layer, for idle multiprocessors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.precision import no_autocast

if TYPE_CHECKING:
    from prescient_fast.kernels.overlap import Overlap


class OverlappedStep(NamedTuple):
    overlap: "Overlap"
    withheld: list[tuple[Tensor, Tensor]]  # parameters, and gradients that may not be written yet

    def withhold(self, parameters: Sequence[Tensor], gradients: Sequence[Any]) -> None:
        self.withheld.extend(
            (p, gradient) for p, gradient in zip(parameters, gradients, strict=True) if p.requires_grad
        )


class _Current(threading.local):
    step: OverlappedStep | None = None


current = _Current()


@contextmanager
def overlapped_step(like: Tensor) -> Iterator["Overlap"]:
    """Put a forward pass on `like`'s device and its `backward()` inside.

    The LSTMs' parameters get their `grad` only at the end, and not through autograd, so no hook sees it.
    """
    from prescient_fast.kernels.overlap import Overlap

    with torch.cuda.device(like.get_device()), Overlap() as overlap:
        step = current.step = OverlappedStep(overlap, [])
        try:
            yield overlap
        finally:
            current.step = None
        with no_autocast(like):
            overlap.finish()
    while step.withheld:
        parameter, gradient = step.withheld.pop()
        parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
