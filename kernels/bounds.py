"""The backward step of the kernels that exchange gate gradients, scaled by each row's bound: see `ranges`.

A program raises the earlier step's bound before it signals, and reads a bound only after waiting for all
others, so the flag that orders the gate gradients orders the bounds too.
"""

import triton
import triton.language as tl

from prescient_fast.kernels import ranges
from prescient_fast.kernels.cells import record_gradients, record_top, state_gradients
from prescient_fast.kernels.timeline import resets_before, step_rows, unless_reset


@triton.jit
def load_bound(tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, sequences: tl.tensor) -> tl.tensor:
    row, count = step_rows(timeline, n)
    if tensors[8] is None:
        bound = count * 0
    else:
        pointers = ranges.tops_of(tensors[8], row) + 1 + timeline[4] + sequences * 4
        bound = tl.load(pointers, sequences < count, 0, cache_modifier=".cg")
    return bound


@triton.jit
def receive(
    tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, product: tl.tensor, later_bound: tl.tensor,
    sequences: tl.tensor, units: tl.tensor, LAYER: tl.constexpr, MAY_END: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Step n's dh, from step n + 1's product. For a sequence that began there, it is the initial state's."""
    if tensors[8] is not None:
        product = (
            product
            * tl.load(tensors[3] + 1)
            * ranges.scale_for(later_bound, ranges.bound_place(LAYER.width))[0]
        )
    later = sequences < step_rows(timeline, n + 1)[1]
    dh = tl.where(later, unless_reset(product, resets_before(timeline, n + 1, sequences), timeline), 0.0)
    if MAY_END:
        began = later & (sequences >= step_rows(timeline, n)[1])
        tl.store(state_gradients(tensors, timeline, sequences, units, LAYER)[0], dh, began)
    return dh


@triton.jit
def send(
    tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, d_gates: tl.tuple, bound: tl.tensor,
    sequences: tl.tensor, units: tl.tensor, LAYER: tl.constexpr,
) -> None:  # fmt: skip
    if tensors[8] is not None:
        inverse = ranges.scale_for(bound, ranges.bound_place(LAYER.width))[1]
        d_gates = (d_gates[0] * inverse, d_gates[1] * inverse, d_gates[2] * inverse, d_gates[3] * inverse)
    record_gradients(tensors[7], timeline, n, d_gates, sequences, units, LAYER)


@triton.jit
def raise_bound(
    tensors: tl.tuple, timeline: tl.tuple, n: tl.tensor, top: tl.tensor, cell: tl.tensor, sequences: tl.tensor
) -> None:
    """From each sequence's largest gate gradient and `ranges.cell_bound` at step n."""
    bound = tl.minimum(tl.maximum(top * (tl.load(tensors[3] + 1) * 2.0**15), cell), 3.0e38)
    bound = unless_reset(bound, resets_before(timeline, n, sequences), timeline)
    row, count = step_rows(timeline, n - 1)
    pointers = ranges.tops_of(tensors[8], row) + 1 + timeline[4] + sequences * 4
    tl.atomic_max(
        pointers, ranges.bits(bound), sequences < tl.minimum(count, step_rows(timeline, n)[1]), "relaxed"
    )
    record_top(tensors, timeline, n, top, sequences)
