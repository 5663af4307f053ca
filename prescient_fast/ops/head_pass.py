"""What one pass of the head gives back, on the kernels or on torch, and the memory it may use."""

from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv

MB = 2**20
WORKSPACE = 480 * MB  # for everything but the gradients themselves
SMALLEST_CHUNK = 96 * MB  # whatever a huge output matrix leaves of the workspace

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Wanted(NamedTuple):
    """The dtype of each gradient, or None if it is not needed."""

    x: torch.dtype | None = None
    weight: torch.dtype | None = None
    biases: torch.dtype | None = None


def rows_in_a_chunk(rows: int, most: int, multiple: int = 1) -> int:
    """Cuts `rows` evenly into as few chunks as `most` rows each allow."""
    units, most_units = cdiv(rows, multiple), max(1, most // multiple)
    return cdiv(units, cdiv(units, most_units)) * multiple
