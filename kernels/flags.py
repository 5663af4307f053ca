"""Counters by which programs wait for each other's stores.

A barrier orders every warp's stores before the one thread that releases, and the one thread that acquires
before every warp's loads. Causality order is transitive, so plain loads then see the plain stores.
"""

import triton
import triton.language as tl

from prescient_fast.kernels.timeline import PATIENCE


@triton.jit
def signal(flag: tl.tensor, OTHERS: tl.constexpr = True) -> None:
    """Without OTHERS, only this program's own warps will read its stores."""
    tl.debug_barrier()
    if OTHERS:
        tl.atomic_add(flag, 1, sem="release", scope="gpu")


@triton.jit
def wait(flag: tl.tensor, count: tl.tensor, OTHERS: tl.constexpr = True) -> None:
    """Until `count` programs have signalled. The barrier is that by which Triton shares the value read."""
    if OTHERS:
        polls = 0
        while tl.atomic_add(flag, 0, sem="acquire", scope="gpu") < count:
            polls += 1
            if polls > PATIENCE:
                tl.inline_asm_elementwise("trap;", "=r,r", [polls], tl.int32, False, 1)
