"""The recurrence for sm_90 in Gluon, in half precision, with the weights held in registers.

A program owns 16 units. Its sequences form up to four independent chains, so that one chain multiplies
while the others wait for the rest of the grid. Its warps have three roles: two warpgroups multiply,
one does the gate arithmetic, and one courier warp for each chain signals, polls and starts the copies.
"""

import torch
import triton
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from prescient_fast.kernels.hopper.backward import backward_kernel
from prescient_fast.kernels.hopper.forward import forward_kernel
from prescient_fast.kernels.hopper.roles import COURIERS
from prescient_fast.kernels.tiles import HopperTile
from prescient_fast.kernels.timeline import FLAG_STRIDE, Backward, Forward, Timeline


def launch(tensors: Forward | Backward, timeline: Timeline, sequences: range, tile: HopperTile) -> None:
    """Run a forward or backward pass over `sequences`."""
    grid = (tile.programs, triton.cdiv(len(sequences), tile.rows))
    scratch = [tensors.gates.new_zeros(grid[1] * COURIERS.value * FLAG_STRIDE.value, dtype=torch.int32)]
    if isinstance(tensors, Forward):
        kernel, exchanged = forward_kernel, tensors.hs
    else:
        kernel, exchanged = backward_kernel, tensors.d_gates
        scratch.append(scratch[0].new_zeros(grid[1], 8, tile.rows, tile.hidden))  # zero: no step's tag yet
    layout = gl.NVMMASharedLayout(128, 16)
    by_rows = {rows: TensorDescriptor.from_tensor(exchanged, [rows, 64], layout) for rows in set(tile.chains)}
    sources = [by_rows[rows] for rows in (tile.chains * 4)[:4]]  # Triton 3.6 cannot launch a tuple of these
    options = {"num_warps": 4, "maxnreg": 128, "launch_cooperative_grid": True}
    kernel[grid](*sources, *tensors, *scratch, *timeline, sequences.start, tile, **options)
