"""Launches one pass of a wavefront, over layers that have all been staged."""

from collections.abc import Iterable, Sequence
from typing import Any

from prescient_fast.gpu import cdiv
from prescient_fast.kernels.launch import Launcher
from prescient_fast.kernels.launch_queue import Queue
from prescient_fast.kernels.layer import Layer, Masks, Staged, Timeline
from prescient_fast.kernels.recurrence import launch_options
from prescient_fast.kernels.tile_rule import Pass, group_count
from prescient_fast.kernels.tiles import FeederTile
from prescient_fast.kernels.wavefront.programs import wavefront_backward, wavefront_forward


def _by_layer(rows: Iterable[Sequence[Any]]) -> list[Any]:
    """A tuple for each column of `rows`, or None for one that holds only None."""
    return [None if all(a is None for a in column) else column for column in zip(*rows, strict=True)]


class Wavefront:
    def __init__(self, chosen: Pass, layer: Layer, backward: bool) -> None:
        self.chosen, self.pace = chosen, (chosen.chunk.bit_length() - 1, chosen.feeders)
        tile: Any = chosen.tile
        self.launcher = Launcher(
            wavefront_backward if backward else wavefront_forward,
            *(tile, layer, FeederTile.of(tile, layer.hidden, backward)),
            **launch_options(tile) | {"launch_cooperative_grid": True, "maxnreg": 255},
        )

    def forward(self, queue: Queue, layers: list[Staged], masks: list[Masks], timeline: Timeline) -> None:
        each = _by_layer((*one.tensors[:8], one.scratch, one.tensors.operands.shape[1]) for one in layers)
        last_h, last_c = layers[0].tensors[8:]
        self._launch(queue, layers, timeline, last_h, last_c, *each, *self._fed(layers, masks), *timeline)

    def backward(self, queue: Queue, layers: list[Staged], masks: list[Masks], timeline: Timeline) -> None:
        each = _by_layer((*one.tensors[:7], *one.tensors[8:], one.scratch) for one in layers)
        table, _, steps, batch = timeline
        self._launch(
            queue, layers, timeline, layers[0].tensors.gates, *each, self.chosen.counter_words(steps),
            *self._fed(layers, masks), table, steps, batch,
        )  # fmt: skip

    @staticmethod
    def _fed(layers: list[Staged], masks: list[Masks]) -> tuple[Any, ...]:
        """The feeders' weights, their dropout, and the resets."""
        each = _by_layer(
            (one.input_weights, kept.inputs) for one, kept in zip(layers[1:], masks[1:], strict=True)
        )
        return *each, masks[0].input_gain, layers[0].resets

    def _launch(self, queue: Queue, layers: list[Staged], timeline: Timeline, *arguments: Any) -> None:
        tile, count = self.chosen.tile, len(layers)
        walking = count * group_count(tile, timeline.batch, 1)
        feeding = cdiv((count - 1) * self.chosen.feeders, tile.programs)
        queue.launch(self.launcher, tile.programs, walking + feeding, *arguments, *self.pace)
