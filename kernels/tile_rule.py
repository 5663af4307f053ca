"""The rule that picks each pass's kernel and tile from the shape and the GPU. Nothing is timed to do so."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from prescient_fast.gpu import INTERPRETER, Gpu, aligned, cdiv
from prescient_fast.kernels.tiles import (
    FLAG_WORDS,
    HOPPER_WIDTHS,
    HopperTile,
    PortableTile,
    RelayTile,
    SoloTile,
    Tile,
)

_PORTABLE_SHAPES = ((16, 16), (16, 32), (32, 32), (16, 64), (32, 64))  # (units, rows)
_HOPPER_CHAINS = ((16,), (16, 16), (32, 32), (32, 32, 16))
_RELAY_WIDTHS = range(256, 769, 128)
_GRID_ROWS = 65535  # CUDA's limit on a grid's second axis
_ROOMY = 0.75  # the share of multiprocessors that a recurrence may take, and still leave room


class Pass(NamedTuple):
    tile: Tile
    groups: int  # that fit in one launch; a group is `tile.rows` sequences in one direction
    leaves_room: bool = False  # for other work, on idle multiprocessors
    feeders: int = 0  # between each two layers of a wavefront; 0 where layers run in turn
    chunk: int = 0  # steps that a wavefront's layers hand over at a time: a power of two

    def launches(self, batch: int, directions: int) -> int:
        return cdiv(group_count(self.tile, batch, directions), self.groups)

    def microseconds(self, batch: int, directions: int, backward: bool, gpu: Gpu) -> float:
        """Of one step in one launch."""
        groups = group_count(self.tile, batch, directions)
        waves = 1 if self.tile.waits else cdiv(groups, max(gpu.multiprocessors, 1))
        return waves * self.tile.microseconds(backward)

    def counter_words(self, steps: int) -> int:
        """Of each layer in a wavefront: see `wavefront.pace`."""
        return self.feeders and aligned(2 * cdiv(steps, self.chunk), FLAG_WORDS)


class Plan(NamedTuple):
    forward: Pass
    backward: Pass | None
    scaled: bool  # fp32 through fp16 products

    @property
    def halves(self) -> int:
        """2 where each operand is split in a high and a low one, as TF32 is forbidden."""
        return 1 + (isinstance(self.forward.tile, PortableTile) and self.forward.tile.split)


def group_count(tile: Tile, batch: int, directions: int) -> int:
    return cdiv(batch, tile.rows) * directions


def choose_pass(
    batch: int,
    width: int,
    directions: int,
    itemsize: int,
    backward: bool,
    gpu: Gpu,
    barred: Collection[str] = (),
    split: bool = False,
) -> Pass | None:
    """The fewest launches and then the least time, among the kernels that are not `barred`."""

    def cost(choice: Pass) -> tuple[int, float]:
        return choice.launches(batch, directions), choice.microseconds(batch, directions, backward, gpu)

    allowed = [
        choice for choice in choices(width, itemsize, backward, gpu, split) if choice.tile.name not in barred
    ]
    if any(
        isinstance(choice.tile, SoloTile | HopperTile) for choice in allowed
    ):  # quicker even in two launches
        allowed = [choice for choice in allowed if not isinstance(choice.tile, PortableTile)]
    if (best := min(allowed, key=cost, default=None)) is None:
        return None
    busy = best.tile.programs * min(best.groups, group_count(best.tile, batch, directions))
    return best._replace(leaves_room=busy <= _ROOMY * gpu.multiprocessors)


@cache
def choices(width: int, itemsize: int, backward: bool, gpu: Gpu, split: bool = False) -> list[Pass]:
    tiles = [*_half_tiles(width, backward, gpu)] if itemsize == 2 and gpu != INTERPRETER else []
    if width <= 64:  # one program holds the whole layer
        tiles.append(_portable(width, width, 16, itemsize, gpu, split))
    else:
        portable = [_portable(width, *shape, itemsize, gpu, split) for shape in _PORTABLE_SHAPES]
        resident = [tile for tile in portable if tile.programs <= gpu.multiprocessors]
        tiles += resident or [_portable(width, 32, 32, itemsize, gpu, split, stepwise=True)]
    # Programs that wait for each other must all be resident: at most one to a multiprocessor.
    passes = [
        Pass(tile, gpu.multiprocessors // tile.programs if tile.waits else _GRID_ROWS) for tile in tiles
    ]
    return [choice for choice in passes if choice.groups]


def _half_tiles(width: int, backward: bool, gpu: Gpu) -> Iterator[Tile]:
    if width <= 128:
        yield from (SoloTile(width, rows) for rows in (2, 8))
    if width in _RELAY_WIDTHS:
        sizes = (
            (16, 32) if backward or width % 256 == 0 else (16,)
        )  # each forward warp takes 32 terms at a time
        yield from (RelayTile(width, units, rows) for units in sizes for rows in (2, 4, 8))
    if gpu.capability == 90 and width in HOPPER_WIDTHS:
        group = max(size for size in (1, 2, 3, 4) if width // 128 % size == 0)
        yield from (HopperTile(width, chains, group) for chains in _HOPPER_CHAINS)


def _portable(
    width: int, units: int, rows: int, itemsize: int, gpu: Gpu, split: bool, stepwise: bool = False
) -> PortableTile:
    room = gpu.shared_memory - 4 * units * rows * 4  # less the accumulator's trip between layouts
    column = (4 * units + rows) * itemsize  # bytes of weights and state for each term of the product
    # A plain fp32 `dot` is unrolled, so it stays short. The interpreter's cost is per operation.
    tensor_cores = itemsize == 2 or split or gpu == INTERPRETER
    # With resident weights a step's whole state, and every block's address, pass through registers.
    fits = column * width <= room and width < 1024 and rows * width * (1 + split) <= 16384
    if tensor_cores and fits and not stepwise:
        return PortableTile(width, units, rows, min(width & -width, 64 if split else width), 1, split=split)
    depth = min(width, 256 // itemsize) if tensor_cores else 16
    while 2 * column * depth > room:
        depth //= 2
    return PortableTile(width, units, rows, depth, min(4, room // (column * depth)), stepwise, split)
