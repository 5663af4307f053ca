"""The rule that picks a kernel and its tiles from the shape and the GPU. Nothing is tuned at run time."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from prescient_fast.gpu import INTERPRETER, Gpu, describe  # noqa: F401

_PORTABLE_SHAPES = ((16, 16), (16, 32), (32, 32), (16, 64), (32, 64))  # (units, rows), most programs first
_HOPPER_CHAINS = ((16,), (16, 16), (32, 32), (32, 32, 16))
_HOPPER_SIZES = range(256, 1153, 128)  # wider weights no longer fit in registers
_GRID_ROWS = 65535  # CUDA's limit on a grid's second axis


@dataclass(frozen=True)
class PortableTile:
    hidden: int
    units: int  # a program owns this many units ...
    rows: int  # ... of this many sequences
    depth: int  # terms in one `dot`
    stages: int  # of the pipeline that streams the weights; 1 keeps them all on chip
    tf32: bool
    stepwise: bool = False  # one launch per step, where the programs cannot all be resident

    @property
    def programs(self) -> int:
        return self.hidden // self.units

    @property
    def waits(self) -> bool:
        return self.programs > 1 and not self.stepwise

    @property
    def team(self) -> int:
        """Programs that split one backward product by gate, which gives it the forward product's shape."""
        return 4 if self.waits else 1

    @property
    def warps(self) -> int:
        return 4 if self.units == 16 and self.rows <= 32 else 8


@dataclass(frozen=True)
class HopperTile:
    hidden: int
    chains: tuple[int, ...]  # sequences in each of a program's independent chains
    group: int  # 64-column copies that share one barrier

    def __post_init__(self) -> None:
        # Any other plan would compile, and then skip data.
        sizes_fit = self.hidden in _HOPPER_SIZES and self.hidden // 128 % self.group == 0
        if not (sizes_fit and 1 <= len(self.chains) <= 4 and set(self.chains) <= {16, 32}):
            raise ValueError(f"the Hopper kernels cannot run {self}")

    @property
    def programs(self) -> int:
        return self.hidden // 16

    @property
    def rows(self) -> int:
        return sum(self.chains)


class Plan(NamedTuple):
    tile: PortableTile | HopperTile
    sequences: int  # per launch; a larger batch takes several


def hopper_obstacle(hidden: int, itemsize: int, gpu: Gpu) -> str | None:
    if gpu.capability != 90:
        return "the Hopper kernel needs sm_90"
    if itemsize != 2:
        return "the Hopper kernel needs fp16 or bf16"
    if hidden not in _HOPPER_SIZES:
        return "the Hopper kernel takes 129 to 1152 units"
    if hidden > 16 * gpu.multiprocessors:
        return "the Hopper kernel needs a multiprocessor for every 16 units"
    return None


def plan_recurrence(batch: int, hidden: int, itemsize: int, tf32: bool, gpu: Gpu) -> Plan:
    """The smallest tile that takes the batch in one launch, or else the one that takes the most."""
    plans = _candidates(hidden, itemsize, tf32, gpu)
    return next((p for p in plans if p.sequences >= batch), None) or max(plans, key=lambda p: p.sequences)


@cache
def _candidates(hidden: int, itemsize: int, tf32: bool, gpu: Gpu) -> list[Plan]:
    if hidden <= 64:  # one program holds the whole layer
        return [Plan(_portable(hidden, hidden, 16, itemsize, tf32, gpu), 16 * _GRID_ROWS)]
    tiles: list[PortableTile | HopperTile]
    if hopper_obstacle(hidden, itemsize, gpu) is None:
        group = max(size for size in (1, 2, 3, 4) if hidden // 128 % size == 0)
        tiles = [HopperTile(hidden, chains, group) for chains in _HOPPER_CHAINS]
    else:
        tiles = [_portable(hidden, *shape, itemsize, tf32, gpu) for shape in _PORTABLE_SHAPES]
    # Programs that wait for each other must all be resident: at most one to a multiprocessor.
    plans = [Plan(tile, gpu.multiprocessors // tile.programs * tile.rows) for tile in tiles]
    stepwise = _portable(hidden, 32, 32, itemsize, tf32, gpu, stepwise=True)
    return [plan for plan in plans if plan.sequences] or [Plan(stepwise, stepwise.rows * _GRID_ROWS)]


def _portable(
    hidden: int, units: int, rows: int, itemsize: int, tf32: bool, gpu: Gpu, stepwise: bool = False
) -> PortableTile:
    room = gpu.shared_memory - 4 * units * rows * 4  # less the accumulator's trip between layouts
    column = (4 * units + rows) * itemsize  # bytes of weights and state for each term of the product
    # A plain fp32 `dot` is unrolled, so it stays short. The interpreter's cost is per operation.
    tensor_cores = itemsize == 2 or tf32 or gpu is INTERPRETER
    # With resident weights a step's whole state, and every block's address, pass through registers.
    widest, most_cells = (384, 8192) if tf32 else (1024, 16384)
    fits = column * hidden <= room and hidden <= widest and rows * hidden <= most_cells
    if tensor_cores and fits and not stepwise:
        return PortableTile(hidden, units, rows, hidden & -hidden, 1, tf32)
    depth = min(hidden, 256 // itemsize) if tensor_cores else 16
    while 2 * column * depth > room:
        depth //= 2
    return PortableTile(hidden, units, rows, depth, min(4, room // (column * depth)), tf32, stepwise)


@dataclass(frozen=True)
class HeadTile:
    rows: int
    words: int
    depth: int
    stages: int
    warps: int
    tf32: bool
    descriptors: bool  # before sm_90 Triton would turn them into loads of one number at a time


def plan_head(itemsize: int, tf32: bool, gpu: Gpu) -> HeadTile:
    descriptors = gpu.capability >= 90
    if itemsize == 4:
        return HeadTile(64, 64, 32 if tf32 else 16, 2, 4, tf32, descriptors)
    return HeadTile(128, 128, 64, 3, 4 if descriptors else 8, tf32, descriptors)  # pointers take registers
