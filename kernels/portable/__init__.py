"""The recurrence in plain Triton, for sm_80 and later and for the interpreter.

A program owns some units of some sequences for all steps, and exchanges h with the programs that own
the other units through L2. Where those cannot all be resident, the same kernels run one step a launch.
"""

import os

import torch
import triton

from prescient_fast.kernels.portable.backward import backward_kernel
from prescient_fast.kernels.portable.forward import forward_kernel
from prescient_fast.kernels.tiles import PortableTile
from prescient_fast.kernels.timeline import FLAG_STRIDE, Backward, Forward, Timeline

# From NumPy 2.4 on, Triton 3.6's interpreter cannot loop up to an ordinary integer argument.
_loop_bound = triton.language.constexpr if os.environ.get("TRITON_INTERPRET") == "1" else int


def launch(tensors: Forward | Backward, timeline: Timeline, sequences: range, tile: PortableTile) -> None:
    """Run a forward or backward pass over `sequences`."""
    grid = (tile.programs, triton.cdiv(len(sequences), tile.rows))
    flags = partial = None
    if tile.waits:  # one for each block of sequences, and one for each of its teams
        count = grid[1] * (1 + tile.programs // tile.team)
        flags = tensors.gates.new_zeros(count * FLAG_STRIDE.value, dtype=torch.int32)
    if isinstance(tensors, Forward):
        kernel, scratch, rounds = forward_kernel, [flags], timeline.steps
    else:
        if tile.waits:
            partial = tensors.dh.new_empty(grid[1], tile.team, tile.rows, tile.hidden)
        kernel, scratch, rounds = backward_kernel, [flags, partial], timeline.steps + 1
    span = 1 if tile.stepwise else rounds
    options = {"num_warps": tile.warps, "num_stages": tile.stages, "launch_cooperative_grid": tile.waits}
    for begin in range(0, rounds, span):
        bounds = _loop_bound(begin), _loop_bound(begin + span)
        kernel[grid](*tensors, *scratch, *timeline, sequences.start, *bounds, tile, **options)
