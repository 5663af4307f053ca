"""The two kernels, which give each program its job: a layer's walk, or feeding one.

A tuple has a tensor for each layer, or for each but the first. The grid's second axis has every layer's
groups, and then the feeders. A layer's `Scratch` must be zero: it has the counters, and then its walk's own.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from prescient_fast.kernels.relay.backward import relay_backward
from prescient_fast.kernels.relay.forward import relay_forward
from prescient_fast.kernels.solo import solo_backward, solo_forward
from prescient_fast.kernels.wavefront.feeders import feed


@gluon.jit
def _of(Each: gl.tuple, number: gl.tensor) -> gl.tensor:
    chosen = Each[0]
    for other in gl.static_range(1, len(Each)):
        chosen = gl.where(number == other, Each[other], chosen)
    return chosen


@gluon.jit
def _feeder(walking: gl.tensor, feeders: gl.tensor, TILE: gl.constexpr) -> gl.tuple:
    """The lower of its two layers, and its number among their feeders."""
    number = (gl.program_id(1) - walking) * TILE.programs + gl.program_id(0)
    return number // feeders, number % feeders


@gluon.jit(do_not_specialize=["steps", "batch", "shift", "feeders"])
def wavefront_forward(
    LastH: gl.tensor, LastC: gl.tensor,
    # see `Forward`:
    Gates: gl.tuple, Weights: gl.tuple, Bias: gl.tuple, Operands: gl.tuple, Scales: gl.tuple, Cs: gl.tuple,
    Y: gl.tuple, Cells: gl.tuple, Scratch: gl.tuple, pitches: gl.tuple,
    InputWeights: gl.tuple, Kept: gl.tuple, gain: gl.tensor,
    Resets: gl.tensor, Table: gl.tensor, Order: gl.tensor, steps: gl.tensor, batch: gl.tensor,
    shift: gl.tensor, feeders: gl.tensor,
    TILE: gl.constexpr, LAYER: gl.constexpr, FEED: gl.constexpr,
) -> None:  # fmt: skip
    TOP: gl.constexpr = len(Gates) - 1
    groups = (batch + TILE.rows - 1) // TILE.rows
    layer = gl.program_id(1) // groups
    if layer <= TOP:
        (relay_forward if TILE.waits else solo_forward)(
            _of(Gates, layer), _of(Weights, layer), _of(Bias, layer), _of(Operands, layer),
            None if Scales is None else _of(Scales, layer), _of(Cs, layer), _of(Y, layer),
            None if Cells is None else _of(Cells, layer), LastH, LastC, None, Resets, Table, Order, steps,
            batch, _of(pitches, layer), layer, -layer * groups,
            (_of(Scratch, layer), shift, feeders, layer > 0, layer < TOP), TILE, LAYER,
        )  # fmt: skip
    else:
        lower, feeder = _feeder((TOP + 1) * groups, feeders, TILE)
        if lower < TOP:
            tensors = (
                _of(Y, lower), None if Kept is None else _of(Kept, lower), gain, _of(InputWeights, lower),
                None if Scales is None else _of(Scales, lower + 1),
                _of(Operands, lower + 1) + LAYER.width if LAYER.saves else None, pitches[1],
                _of(Gates, lower + 1),
            )  # fmt: skip
            From, To = _of(Scratch, lower), _of(Scratch, lower + 1)
            feed(tensors, From, To, (Table, None, steps, batch, 0), shift, feeder, feeders, TILE, FEED)


@gluon.jit(do_not_specialize=["steps", "batch", "shift", "feeders"])
def wavefront_backward(
    First: gl.tensor,  # any tensor: it names the device
    # see `Backward`:
    Gates: gl.tuple, Weights: gl.tuple, Cs: gl.tuple, Scales: gl.tuple, DY: gl.tuple, DCells: gl.tuple,
    DGates: gl.tuple, Tops: gl.tuple, DState: gl.tuple, Scratch: gl.tuple, counter_words: gl.tensor,
    InputWeights: gl.tuple, Kept: gl.tuple, gain: gl.tensor,
    Resets: gl.tensor, Table: gl.tensor, steps: gl.tensor, batch: gl.tensor,
    shift: gl.tensor, feeders: gl.tensor,
    TILE: gl.constexpr, LAYER: gl.constexpr, FEED: gl.constexpr,
) -> None:  # fmt: skip
    TOP: gl.constexpr = len(Gates) - 1
    groups = (batch + TILE.rows - 1) // TILE.rows
    layer = gl.program_id(1) // groups
    if layer <= TOP:
        (relay_backward if TILE.waits else solo_backward)(
            _of(Gates, layer), _of(Weights, layer), _of(Cs, layer),
            None if Scales is None else _of(Scales, layer), _of(DY, layer),
            None if DCells is None else _of(DCells, layer), _of(DGates, layer), None,
            None if Tops is None else _of(Tops, layer), _of(DState, layer),
            _of(Scratch, layer) + counter_words, Resets, Table, steps, batch, -layer * groups,
            (_of(Scratch, layer), shift, feeders, layer < TOP, layer > 0), TILE, LAYER,
        )  # fmt: skip
    else:
        lower, feeder = _feeder((TOP + 1) * groups, feeders, TILE)
        if lower < TOP:
            tensors = (
                _of(DGates, lower + 1), None if Kept is None else _of(Kept, lower), gain,
                _of(InputWeights, lower), None if Scales is None else _of(Scales, lower + 1),
                None if Tops is None else _of(Tops, lower + 1), _of(DY, lower),
            )  # fmt: skip
            From, To = _of(Scratch, lower + 1), _of(Scratch, lower)
            feed(tensors, From, To, (Table, None, steps, batch, 0), shift, feeder, feeders, TILE, FEED)
