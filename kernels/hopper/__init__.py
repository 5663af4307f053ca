"""The recurrence for sm_90 in Gluon, with the weights held in registers.

A program owns 16 units. Its sequences form up to four independent chains, so that one chain multiplies
while the others wait for the rest of the grid. Its warps have three roles: two warpgroups multiply,
one does the gate arithmetic, and one courier warp for each chain signals, polls and starts the copies.
"""

from torch import Tensor
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from prescient_fast.kernels.tiles import HopperTile

_LAYOUT = gl.NVMMASharedLayout(128, 16)


def descriptors(exchanged: Tensor, tile: HopperTile) -> list[TensorDescriptor | None]:
    """For chains of 16 and of 32 sequences, where the tile has them."""
    shape, strides = list(exchanged.shape), list(exchanged.stride())
    return [
        TensorDescriptor(exchanged, shape, strides, [rows, 64], _LAYOUT) if rows in tile.chains else None
        for rows in (16, 32)
    ]
