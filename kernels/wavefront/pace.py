"""How a layer's programs keep pace with their feeders.

A layer has two counters for each chunk: of its own programs that have walked it, and of the feeders that have
fed it. `wave = (Counters, shift, feeders, is_fed, feeds)`, or None outside a wavefront. A chunk has 2^shift
steps, counted from step 0 in both passes.
"""

import triton
import triton.language as tl

from prescient_fast.kernels.flags import signal, wait

WALKED, FED = tl.constexpr(0), tl.constexpr(1)


@triton.jit
def counter(Counters: tl.tensor, chunk: tl.tensor, WHICH: tl.constexpr) -> tl.tensor:
    return Counters + 2 * chunk + WHICH


@triton.jit
def _at_edge(wave: tl.tuple, timeline: tl.tuple, n: tl.tensor, LAST: tl.constexpr) -> tl.tensor:
    """Whether n is the first step of a chunk, or the last one that this group has."""
    mask, steps = (1 << wave[1]) - 1, timeline[2]
    return (n >= 0) & (((n & mask) == mask) | (n == steps - 1)) if LAST else (n < steps) & ((n & mask) == 0)


@triton.jit
def await_step(wave: tl.tuple, timeline: tl.tuple, n: tl.tensor, BACKWARD: tl.constexpr) -> None:
    """Comes before the loads of step n."""
    if wave is not None:  # noqa: SIM102  (the outer test is made at compile time)
        if wave[3] & _at_edge(wave, timeline, n, BACKWARD):
            wait(counter(wave[0], n >> wave[1], FED), wave[2])


@triton.jit
def announce_step(wave: tl.tuple, timeline: tl.tuple, n: tl.tensor, BACKWARD: tl.constexpr) -> None:
    """Comes after the stores of step n."""
    if wave is not None:  # noqa: SIM102
        if wave[4] & _at_edge(wave, timeline, n, not BACKWARD):
            signal(counter(wave[0], n >> wave[1], WALKED))
