"""Launches one pass of a recurrence, in as many launches as its batch needs."""

from importlib import import_module
from typing import Any

from torch import Tensor

from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.launch_queue import Queue
from prescient_fast.kernels.layer import Layer
from prescient_fast.kernels.tile_rule import Pass, group_count
from prescient_fast.kernels.tiles import HopperTile, PortableTile, RelayTile, SoloTile


class Recurrence:
    def __init__(self, chosen: Pass, layer: Layer, backward: bool) -> None:
        self.tile, self.most, self.directions, self.backward = *chosen, layer.directions, backward
        tile, way = self.tile, "backward" if backward else "forward"
        # Gluon loads only where it is used.
        module = import_module(
            f"{__package__}.{tile.name}" + ("" if isinstance(tile, SoloTile) else f".{way}")
        )
        options = {"num_warps": tile.warps, "launch_cooperative_grid": tile.waits}
        if isinstance(tile, HopperTile):
            options["maxnreg"] = 128
            self.descriptors = import_module(f"{__package__}.hopper").descriptors
        elif isinstance(tile, RelayTile):  # else ptxas may spill, to leave room for a second program
            options["maxnreg"] = 255
        elif isinstance(tile, PortableTile):
            options["num_stages"] = tile.stages
        self.launch = Launcher(getattr(module, f"{tile.name}_{way}"), tile, layer, **options)
        self.group_words = tile.scratch_words(backward)

    def scratch_words(self, batch: int) -> int:
        """How many int32 it needs, all zero."""
        return self.group_words * group_count(self.tile, batch, self.directions)

    def __call__(self, queue: Queue, exchanged: Tensor, steps: int, batch: int, *arguments: Any) -> None:
        """`arguments` are the kernel's, up to its first group."""
        tile = self.tile
        extras: list[Any] = [()]
        if isinstance(tile, HopperTile):
            extras = [self.descriptors(exchanged, tile)]
        elif isinstance(tile, PortableTile):
            rounds = steps + self.backward
            span = 1 if tile.stepwise else rounds
            extras = [(begin, begin + span) for begin in range(0, rounds, span)]
        groups = group_count(tile, batch, self.directions)
        for first in range(0, groups, self.most):
            for extra in extras:
                queue.launch(
                    self.launch, tile.programs, min(self.most, groups - first), *arguments, first, *extra
                )
