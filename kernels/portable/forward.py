"""The portable forward pass."""

import triton
import triton.language as tl

from prescient_fast.kernels.gates import cell_forward, load_gates, split_gates, store_gates
from prescient_fast.kernels.portable.exchange import hold_weights, multiply, signal, wait
from prescient_fast.kernels.timeline import FLAG_STRIDE, row_before, step_rows


@triton.jit(do_not_specialize=["steps", "batch", "first", "begin", "end"])
def forward_kernel(
    # see `Forward`:
    Gates: tl.tensor, Weights: tl.tensor, Bias: tl.tensor, Hs: tl.tensor, Cs: tl.tensor, C: tl.tensor,
    Flags: tl.tensor,
    Starts: tl.tensor, steps: tl.tensor, batch: tl.tensor,  # see `Timeline`
    first: tl.tensor, begin: tl.tensor, end: tl.tensor,  # the launch's first sequence, and its steps
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    H: tl.constexpr = TILE.hidden
    U: tl.constexpr = TILE.units
    timeline = (Starts, steps, batch)
    units = (tl.program_id(0) * U + tl.arange(0, U))[None, :]
    rows = (first + tl.program_id(1) * TILE.rows + tl.arange(0, TILE.rows))[:, None]
    terms = tl.arange(0, TILE.depth)[None, :]
    cells = rows * H + units
    outputs = tl.arange(0, 4 * U)[:, None]
    weights = Weights + (outputs // U * H + tl.program_id(0) * U + outputs % U) * H + terms
    held = hold_weights(weights, H, TILE)
    bias = load_gates(Bias + units, units < H, H)
    c = tl.load(C + cells, rows < batch, 0.0)
    for t in tl.range(begin, end, num_stages=1):
        row, count = step_rows(timeline, t)
        live = rows < count
        gates = Gates + row * 4 * H + (rows * 4 * H + units)
        from_input = load_gates(gates, live, H)
        state = Hs + row_before(timeline, t) * H + (rows * H + terms)
        if TILE.waits:
            wait(Flags + tl.program_id(1) * FLAG_STRIDE, t * TILE.programs)
        from_state = split_gates(multiply(state, live, weights, held, H, TILE))
        h, c_after, activated = cell_forward(from_state, from_input, bias, c, False)
        c = tl.where(live, c_after, c)
        tl.store(Hs + (batch + row) * H + cells, h, live)
        if TILE.waits:
            signal(Flags + tl.program_id(1) * FLAG_STRIDE)
        else:
            tl.debug_barrier()
        if Cs is not None:  # after the signal: off the critical path
            tl.store(Cs + (batch + row) * H + cells, c, live)
            store_gates(gates, activated, live, H)
    tl.store(C + cells, c, rows < batch)
