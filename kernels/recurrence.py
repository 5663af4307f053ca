"""Launches one pass of a recurrence, in as many launches as its batch needs."""

from importlib import import_module
from typing import Any

from torch import Tensor

from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.launch_queue import Queue
from prescient_fast.kernels.layer import Layer
from prescient_fast.kernels.tile_rule import Pass, group_count
from prescient_fast.kernels.tiles import HopperTile, PortableTile, RelayTile, SoloTile, Tile


def launch_options(tile: Tile) -> dict[str, Any]:
    options = {"num_warps": tile.warps, "launch_cooperative_grid": tile.waits}
    if isinstance(tile, HopperTile):
        options["maxnreg"] = 128
    elif isinstance(tile, RelayTile):  # else ptxas may spill, to leave room for a second program
        options["maxnreg"] = 255
    elif isinstance(tile, PortableTile):
        options["num_stages"] = tile.stages
    return options


class Recurrence:
    def __init__(self, chosen: Pass, layer: Layer, backward: bool) -> None:
        self.chosen, self.layer, self.backward = chosen, layer, backward
        tile, way = chosen.tile, "backward" if backward else "forward"
        # Gluon loads only where it is used.
        module = import_module(
            f"{__package__}.{tile.name}" + ("" if isinstance(tile, SoloTile) else f".{way}")
        )
        if isinstance(tile, HopperTile):
            self.descriptors = import_module(f"{__package__}.hopper").descriptors
        self.launch = Launcher(getattr(module, f"{tile.name}_{way}"), tile, layer, **launch_options(tile))
        self.group_words = tile.scratch_words(backward)

    def scratch_words(self, steps: int, batch: int) -> int:
        """How many int32 it needs, all zero."""
        groups = group_count(self.chosen.tile, batch, self.layer.directions)
        return self.chosen.counter_words(steps) + self.group_words * groups

    def __call__(self, queue: Queue, exchanged: Tensor, steps: int, batch: int, *arguments: Any) -> None:
        """`arguments` are the kernel's, up to its first group."""
        tile, most = self.chosen[:2]
        extras: list[Any] = [(None,)]  # Solo and Relay are in no wavefront
        if isinstance(tile, HopperTile):
            extras = [self.descriptors(exchanged, tile)]
        elif isinstance(tile, PortableTile):
            rounds = steps + self.backward
            span = 1 if tile.stepwise else rounds
            extras = [(begin, begin + span) for begin in range(0, rounds, span)]
        groups = group_count(tile, batch, self.layer.directions)
        for first in range(0, groups, most):
            for extra in extras:
                queue.launch(self.launch, tile.programs, min(most, groups - first), *arguments, first, *extra)
