"""The penalties on the size of one tensor and on the change of another, `step` values apart."""

import triton
import triton.language as tl

BLOCK = tl.constexpr(2048)


@triton.jit
def _change(Output: tl.tensor, at: tl.tensor, step: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(Output + at + step, inside, 0.0).to(tl.float32) - tl.load(Output + at, inside, 0.0)


@triton.jit
def penalty_kernel(
    Output: tl.tensor, Dropped: tl.tensor, Parts: tl.tensor,
    size: tl.tensor, step: tl.tensor, alpha: tl.tensor, beta: tl.tensor,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    dropped = tl.load(Dropped + at, at < size, 0.0).to(tl.float32)
    change = _change(Output, at, step, at < size - step)
    tl.store(Parts + tl.program_id(0), tl.sum(alpha * dropped * dropped + beta * change * change))


@triton.jit
def penalty_backward_kernel(
    Output: tl.tensor, Dropped: tl.tensor, Upstream: tl.tensor, DOutput: tl.tensor, DDropped: tl.tensor,
    size: tl.tensor, step: tl.tensor, alpha: tl.tensor, beta: tl.tensor,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, twice = at < size, 2 * tl.load(Upstream)
    bend = _change(Output, at - step, step, inside & (at >= step)) - _change(
        Output, at, step, at < size - step
    )
    tl.store(DDropped + at, twice * alpha * tl.load(Dropped + at, inside), inside)
    tl.store(DOutput + at, twice * beta * bend, inside)
