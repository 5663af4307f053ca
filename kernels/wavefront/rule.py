"""Whether a pass over a stack runs as a wavefront, and with which tile, chunk and feeders.

The steps' times are the measured ones of `tiles`. The others are estimates, so a wavefront must win clearly.
"""

from collections.abc import Collection

from prescient_fast.gpu import Gpu, cdiv
from prescient_fast.kernels.layer import padded_width
from prescient_fast.kernels.tile_rule import Pass, choices, group_count
from prescient_fast.kernels.tiles import FeederTile, RelayTile, SoloTile

_MARGIN = 0.85  # of the time that the layers would take in turn
_CHUNKS = (4, 8, 16, 32, 64)
_MOST_LAYERS = 8  # each adds arguments to the launch, and a choice among them to every program
_MOST_ADDED_BYTES = 2**28  # all layers hold their gates, or their gate gradients, at once
_BYTES_A_CELL = 24  # four gates, the operands and the output, for fp32

# In microseconds:
_EXCHANGE = 1.2  # through a flag, as measured on an H100
_LOAD = 0.5  # from L2 to the tensor cores
_LAUNCH = 3.0  # of a small kernel, from a graph
_PACING = 0.08  # a step of Solo has up to a fifth more instructions in a wavefront


def _flops(gpu: Gpu) -> float:
    """Of one multiprocessor in a microsecond. Desktop GPUs are much slower at sums in fp32."""
    return {80: 1.8e6, 90: 2.5e6, 100: 2.5e6}.get(gpu.capability, 0.7e6)


def _block_time(feed: FeederTile, gpu: Gpu) -> float:
    """Its product, which waits for a load or for the tensor cores, its rows' scales and its stores."""
    rounds = cdiv(4 * feed.width if feed.backward else feed.terms, feed.depth)
    product = rounds * max(_LOAD, 2 * feed.rows * feed.columns * feed.depth / _flops(gpu))
    return product + (3 if feed.backward else 2 + rounds) * _LOAD


def choose_wavefront(
    in_turn: Pass, steps: int, batch: int, hidden: int, layers: int, backward: bool, gpu: Gpu,
    barred: Collection[str] = (),
) -> Pass | None:  # fmt: skip
    """For layers in one direction with half-precision products. `in_turn` is their pass one at a time."""
    width = padded_width(hidden)
    added = (layers - 1) * steps * batch * width * _BYTES_A_CELL
    if not 2 <= layers <= _MOST_LAYERS or added > _MOST_ADDED_BYTES or "wavefront" in barred:
        return None
    product = 2 * _LAUNCH + 8 * steps * batch * width**2 / (2 * _flops(gpu) * max(gpu.multiprocessors, 1))
    walk = steps * in_turn.microseconds(batch, 1, backward, gpu) * in_turn.launches(batch, 1)
    best, least = None, _MARGIN * (layers * walk + (layers - 1) * product)
    for tile, groups, *_ in choices(width, 2, backward, gpu):
        if not isinstance(tile, SoloTile | RelayTile) or tile.name in barred:
            continue
        spare = (gpu.multiprocessors // tile.programs - layers * group_count(tile, batch, 1)) * tile.programs
        feed = FeederTile.of(tile, hidden, backward)
        for chunk in _CHUNKS if spare >= layers - 1 else ():
            blocks = cdiv(chunk * batch, feed.rows) * feed.across
            rounds = cdiv(blocks, spare // (layers - 1))
            feeding = rounds * _block_time(feed, gpu) + _EXCHANGE
            walking = chunk * (tile.microseconds(backward) + _PACING) + _EXCHANGE
            time = (
                (cdiv(steps, chunk) - 1) * max(feeding, walking) + layers * walking + (layers - 1) * feeding
            )
            if time < least:
                best, least = Pass(tile, groups, feeders=cdiv(blocks, rounds), chunk=chunk), time
    return best
