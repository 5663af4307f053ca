"""Keeps the head's memory bounded: how many rows go at once, and how their products add up."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from prescient_fast.ops.precision import aligned, at_least_fp32, product

_MB = 2**20
_WORKSPACE = 480 * _MB  # for everything but the gradients themselves
_SMALLEST_CHUNK = 96 * _MB  # whatever a huge output matrix leaves of the workspace
_CPU_CHUNK = 8 * _MB  # stays in cache
_SLAB = 32 * _MB  # of a product that is added to the weight's gradient


class Chunk(NamedTuple):
    span: slice
    groups: list[tuple[int, slice]]  # each group in it, with its rows counted from the chunk's first


def chunk_rows(weight: Tensor, held: int, stores: bool) -> int:
    """The most rows at once, beside `held` bytes. `stores` says whether their softmax is kept."""
    words, width = weight.shape
    per_row = (words * weight.itemsize if stores else 0) + words // 8 + 16 * width  # statistics, operands
    rows = max(_WORKSPACE - _SLAB - held, _SMALLEST_CHUNK) // per_row
    return max(1, rows if weight.is_cuda else min(rows, max(256, _CPU_CHUNK // per_row)))


def chunks(group_sizes: list[int], limit: int) -> Iterator[Chunk]:
    """Cuts each group evenly, and puts as many pieces together as `limit` rows allow."""
    groups: list[tuple[int, slice]] = []
    start = filled = 0
    for group, size in enumerate(group_sizes):
        pieces = -(-size // limit)
        for piece in range(pieces):
            count = (size + piece) // pieces
            if filled + count > limit:
                yield Chunk(slice(start, start + filled), groups)
                groups, start, filled = [], start + filled, 0
            groups.append((group, slice(filled, filled + count)))
            filled += count
    yield Chunk(slice(start, start + filled), groups)


def add_product(total: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    """`total + a @ b` in at least fp32, in place."""
    if total is None:
        return product(a, b, at_least_fp32(a.dtype))
    if total.dtype == a.dtype:
        return total.addmm_(a, b)
    slab = aligned(_SLAB // total[0].nbytes + 1, 128)  # `addmm` cannot add half products to fp32
    for total_slab, a_slab in zip(total.split(slab), a.split(slab), strict=True):
        total_slab += product(a_slab, b, total.dtype)
    return total
