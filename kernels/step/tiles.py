"""How a step is shared out among programs, and how large a step is worth it. Needs no Triton."""

from typing import NamedTuple

from prescient_fast.gpu import Gpu


class Tile(NamedTuple):
    rows: int  # sequences. One means no tensor cores
    units: int
    depth: int  # of each turn of the products' loop
    warps: int

    def programs(self, batch: int, hidden: int) -> int:
        return tiles(batch, self.rows) * tiles(hidden, self.units)


# Largest first. Each turn loads at most 24 KB of fp32, so three turns in flight fit on every GPU.
_TILES = [
    Tile(32, 32, 32, 4),
    Tile(32, 16, 64, 4),
    Tile(16, 16, 64, 4),
    Tile(16, 8, 128, 4),
    Tile(16, 4, 128, 2),
]
_DEEPEST = 256  # bytes. Deeper fp32 operands fill the registers, and lose accuracy in the tensor cores' sums
_MULTIPLY_ADDS = 2**23  # that a multiprocessor does in about the time of torch's launches
_VECTOR_VALUES = 512  # of each gate's weights, that a program has in flight


def tiles(size: int, tile: int) -> int:
    return -(-size // tile)


def forward_tile(batch: int, inputs: int, hidden: int, itemsize: int, gpu: Gpu) -> Tile:
    # A sequence on its own reads all the weights. A few may each do so, while the cache has them.
    if batch == 1 or (batch <= 4 and batch * 4 * hidden * (inputs + hidden) <= 2**23):
        depth = min(max(1 << (max(inputs, hidden) - 1).bit_length(), 32), _VECTOR_VALUES)
        return Tile(1, _VECTOR_VALUES // depth, depth, 4)
    # Larger tiles read less in all, but a step's time is the slowest multiprocessor's.
    filling = (
        t for t in _TILES if t.rows < batch + 16 and t.programs(batch, hidden) >= 0.9 * gpu.multiprocessors
    )
    tile = next(filling, _TILES[-1])
    return tile._replace(depth=min(tile.depth, _DEEPEST // itemsize))


def backward_tiles(batch: int, itemsize: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """Rows, columns and depth: for the gradients of x and h, and for those of the weights."""
    return ((16, 32, _DEEPEST // itemsize), (32, 128, 16)) if batch <= 16 else ((32, 32, 64), (32, 64, 32))


def size_obstacle(batch: int, inputs: int, hidden: int, split: bool, gradients: bool, gpu: Gpu) -> str | None:
    """The kernels save launches. Once the products take longer than those, cuBLAS's are the faster ones.

    `split` is fp32 without TF32, which takes three products.
    """
    multiply_adds = max(batch, 16) * 4 * hidden * (inputs + hidden) * (3 if split else 1)
    large = multiply_adds > _MULTIPLY_ADDS * gpu.multiprocessors
    # Forward, one sequence costs only the reading of the weights. Backward, one program sums a whole batch.
    if (large and (batch > 1 or gradients)) or (gradients and batch > 1024):
        return "a step this large spends its time on products, not on launches"
    return None
