"""The portable backward pass."""

import triton
import triton.language as tl

from prescient_fast.kernels.gates import cell_backward, load_gates, store_gates
from prescient_fast.kernels.portable.exchange import hold_weights, multiply, signal, wait
from prescient_fast.kernels.timeline import FLAG_STRIDE, row_before, step_rows


@triton.jit
def _team_sum(
    share: tl.tensor, Partial: tl.tensor, Flags: tl.tensor, done: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    """Swaps this program's share of the team's units for the whole sum over its own."""
    H: tl.constexpr = TILE.hidden
    U: tl.constexpr = TILE.units
    TEAM: tl.constexpr = TILE.team
    team, member = tl.program_id(0) // TEAM, tl.program_id(0) % TEAM
    flag = Flags + (tl.num_programs(1) * (1 + team) + tl.program_id(1)) * FLAG_STRIDE
    rows = Partial + (tl.program_id(1) * TEAM * TILE.rows + tl.arange(0, TILE.rows)[:, None]) * H
    tl.store(rows + member * TILE.rows * H + team * TEAM * U + tl.arange(0, TEAM * U)[None, :], share)
    signal(flag)
    wait(flag, (done + 1) * TEAM)
    own = rows + tl.program_id(0) * U + tl.arange(0, U)[None, :]
    total = tl.load(own, cache_modifier=".cg")
    for other in tl.static_range(1, TEAM):
        total += tl.load(own + other * TILE.rows * H, cache_modifier=".cg")
    return total


@triton.jit(do_not_specialize=["steps", "batch", "first", "begin", "end"])
def backward_kernel(
    # see `Backward`:
    Gates: tl.tensor, Weights: tl.tensor, Cs: tl.tensor, DY: tl.tensor, DGates: tl.tensor, DH: tl.tensor,
    DC: tl.tensor,
    Flags: tl.tensor, Partial: tl.tensor,
    Starts: tl.tensor, steps: tl.tensor, batch: tl.tensor,  # see `Timeline`
    first: tl.tensor, begin: tl.tensor, end: tl.tensor,  # the launch's first sequence, and its rounds
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Each round takes dh from the later step's gate gradients, then finds its own step's.

    There is one more round than steps: the last has no live rows, and leaves the initial state's dh.
    """
    H: tl.constexpr = TILE.hidden
    U: tl.constexpr = TILE.units
    TEAM: tl.constexpr = TILE.team
    TERMS: tl.constexpr = 4 * H // TEAM
    timeline = (Starts, steps, batch)
    units = (tl.program_id(0) * U + tl.arange(0, U))[None, :]
    rows = (first + tl.program_id(1) * TILE.rows + tl.arange(0, TILE.rows))[:, None]
    terms = tl.program_id(0) % TEAM * TERMS + tl.arange(0, TILE.depth)[None, :]
    cells = rows * H + units
    gates = rows * 4 * H + units
    weights = (
        Weights + (tl.program_id(0) // TEAM * TEAM * U + tl.arange(0, TEAM * U)[:, None]) * 4 * H + terms
    )
    held = hold_weights(weights, TERMS, TILE)
    dh = tl.load(DH + cells, rows < batch, 0.0)
    dc = tl.load(DC + cells, rows < batch, 0.0)
    for done in tl.range(begin, end, num_stages=1):
        t = steps - 1 - done
        row, count = step_rows(timeline, t)
        live = rows < count
        activated = load_gates(Gates + row * 4 * H + gates, live, H)
        c_before = tl.load(Cs + row_before(timeline, t) * H + cells, live, 0.0)
        c = tl.load(Cs + (batch + row) * H + cells, live, 0.0)
        dy = tl.load(DY + row * H + cells, live, 0.0)

        later_row, later_count = step_rows(timeline, t + 1)
        later = DGates + later_row * 4 * H + (rows * 4 * H + terms)
        if TILE.waits:
            wait(Flags + tl.program_id(1) * FLAG_STRIDE, done * TILE.programs)
        from_later = multiply(later, rows < later_count, weights, held, TERMS, TILE)
        if TILE.waits:
            from_later = _team_sum(from_later, Partial, Flags, done, TILE)
        dh = tl.where(rows < later_count, from_later, dh)

        d_gates, dc_before = cell_backward(activated, c_before, c, dh + dy, dc, False)
        dc = tl.where(live, dc_before, dc)
        store_gates(DGates + row * 4 * H + gates, d_gates, live, H)
        if TILE.waits:
            signal(Flags + tl.program_id(1) * FLAG_STRIDE)
        else:
            tl.debug_barrier()
    tl.store(DH + cells, dh, rows < batch)
    tl.store(DC + cells, dc, rows < batch)
