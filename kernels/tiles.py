"""Each recurrence kernel's tile: how it cuts up a layer, and the microseconds that a step of it takes.

The times are lines fitted to measurements on an H100 and an H200. Only their order matters.
"""

from dataclasses import dataclass
from typing import ClassVar

from prescient_fast.gpu import aligned

FLAG_WORDS = 64  # each flag that programs wait on has a cache line to itself
HOPPER_WIDTHS = range(256, 1153, 128)  # wider weights no longer fit in registers


@dataclass(frozen=True)
class SoloTile:
    name: ClassVar = "solo"
    programs: ClassVar = 1
    waits: ClassVar = False
    width: int
    rows: int  # sequences of one program: 2 or 8

    @property
    def units(self) -> int:
        return self.width

    @property
    def warps(self) -> int:
        return self.width // 16

    def scratch_words(self, backward: bool) -> int:
        return 0

    def microseconds(self, backward: bool) -> float:
        forward = 0.09 + self.width / 256 if self.rows == 2 else max(0.4, self.width / 88)
        return forward * (1.3 if backward else 1)


@dataclass(frozen=True)
class RelayTile:
    name: ClassVar = "relay"
    waits: ClassVar = True
    width: int
    units: int  # of one program: 16 or 32
    rows: int  # 2, 4 or 8

    @property
    def programs(self) -> int:
        return self.width // self.units

    @property
    def warps(self) -> int:
        return self.units // 4

    def scratch_words(self, backward: bool) -> int:
        """Two rounds of every program's share of dh."""
        return 2 * self.width * self.rows * self.programs if backward else 0

    def microseconds(self, backward: bool) -> float:
        if backward:
            full = 0.6 + self.width / 450 if self.units == 16 else 0.78 + self.width / 640
            return full * {2: 0.85 if self.units == 16 else 0.66, 4: 0.88, 8: 1}[self.rows]
        full = 0.9 + self.width / 512 if self.units == 16 else 1.55 + self.width / 1280
        return full * {2: 0.9, 4: 0.99, 8: 1}[self.rows]


@dataclass(frozen=True)
class HopperTile:
    name: ClassVar = "hopper"
    units: ClassVar = 16
    warps: ClassVar = 4  # of the gate arithmetic; the other roles add their own
    waits: ClassVar = True
    width: int
    chains: tuple[int, ...]  # sequences in each of a program's independent chains
    group: int  # 64-column copies that share one barrier

    def __post_init__(self) -> None:
        # Any other plan would compile, and then skip data.
        sizes_fit = self.width in HOPPER_WIDTHS and self.width // 128 % self.group == 0
        if not (sizes_fit and 1 <= len(self.chains) <= 4 and set(self.chains) <= {16, 32}):
            raise ValueError(f"the Hopper kernels cannot run {self}")

    @property
    def programs(self) -> int:
        return self.width // 16

    @property
    def rows(self) -> int:
        return sum(self.chains)

    def scratch_words(self, backward: bool) -> int:
        """A flag for each courier, and eight programs' shares of dh."""
        return 4 * FLAG_WORDS + backward * 8 * self.rows * self.width

    def microseconds(self, backward: bool) -> float:
        if backward:
            return 2.27 + self.width / 1600 + 0.04 * (self.rows - 16)
        return 1.5 + self.width / 1700 + 0.024 * (self.rows - 16)


@dataclass(frozen=True)
class PortableTile:
    name: ClassVar = "portable"
    width: int
    units: int  # a program owns this many units ...
    rows: int  # ... of this many sequences
    depth: int  # terms in one `dot`
    stages: int  # of the pipeline that streams the weights; 1 keeps them all on chip
    stepwise: bool = False  # one launch per step, where the programs cannot all be resident
    split: bool = False  # fp32 as a high and a low fp16, in three products; forward only

    @property
    def for_inputs(self) -> "PortableTile":
        """Of the input product, where operands are split. Its three stages take 96 KB."""
        return PortableTile(self.width, 32, 128, 32, 3, split=True)

    @property
    def programs(self) -> int:
        return self.width // self.units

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

    @property
    def flag_words(self) -> int:
        """One flag for the group, and one for each of its teams."""
        return (1 + self.programs // self.team) * FLAG_WORDS

    def scratch_words(self, backward: bool) -> int:
        return self.flag_words + backward * self.team * self.rows * self.width if self.waits else 0

    def microseconds(self, backward: bool) -> float:
        return 1.6 + 1.1 * backward + self.width * self.units * self.rows / 163840


Tile = SoloTile | RelayTile | HopperTile | PortableTile


@dataclass(frozen=True)
class FeederTile:
    """A block of the product between two layers of a wavefront, for as many warps as their walk has."""

    backward: bool
    hidden: int
    terms: int  # `hidden` as the input weights pad it ...
    width: int  # ... and as the gates do
    warps: int
    rows: int
    columns: int
    depth: int  # terms in one round
    across: int  # blocks in a row of the result

    @staticmethod
    def of(tile: SoloTile | RelayTile, hidden: int, backward: bool) -> "FeederTile":
        terms, outputs = (4 * tile.width, tile.width) if backward else (tile.width, 4 * tile.width)
        columns = min(outputs, 32 * tile.warps, 128)
        block = 16 * tile.warps, columns, min(terms, 64), outputs // columns
        return FeederTile(backward, hidden, aligned(hidden), tile.width, tile.warps, *block)
