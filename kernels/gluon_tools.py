"""What the Gluon recurrences share: index grids, prefetches and bounded spinning."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from prescient_fast.kernels.cells import cells_at
from prescient_fast.kernels.timeline import PATIENCE, step_rows

# Opens a loop of inline PTX, which must declare n and p.
SPIN = gl.constexpr(f"mov.u32 n, 0; SPIN: add.u32 n, n, 1; setp.gt.u32 p, n, {PATIENCE.value}; @p trap;")

sync_threads = getattr(gl, "barrier", None) or gl.thread_barrier  # renamed after Triton 3.6


@gluon.jit
def grid_of(ROWS: gl.constexpr, COLUMNS: gl.constexpr, layout: gl.constexpr) -> gl.tuple:
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    return rows[:, None], gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def neighbours(outputs: gl.tensor) -> gl.tensor:
    """The unit of each accumulator row. A thread holds rows g and g + 8: make them units 2g and 2g + 1."""
    return outputs // 16 * 16 + outputs % 8 * 2 + outputs % 16 // 8


@gluon.constexpr_function
def mma_layout(warps: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([2, 0], [warps, 1], [16, 8])


@gluon.constexpr_function
def half_rows(width: int) -> gl.SwizzledSharedLayout:
    """Shared memory whose rows load into the tensor cores' right operand with no bank conflict."""
    return gl.SwizzledSharedLayout(32, 1, 2 if width >= 64 else 1, [1, 0])


@gluon.jit
def prefetch(pointers: gl.tensor) -> None:
    gl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [pointers], gl.int32, False, 1)


@gluon.jit
def _prefetch_step(
    Matrix: gl.tensor, skip: gl.tensor, timeline: gl.tuple, n: gl.tensor, first: gl.tensor,
    ROWS: gl.constexpr, PARTS: gl.constexpr, TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    """Brings into L2 this program's 32-byte sectors of the step nearest to n, `skip` rows further on."""
    WORDS: gl.constexpr = 256 // Matrix.dtype.element_ty.primitive_bitwidth
    RUNS: gl.constexpr = TILE.units // WORDS
    at = gl.arange(0, ROWS * PARTS * RUNS, gl.BlockedLayout([1], [32], [TILE.warps], [0]))
    row, count = step_rows(timeline, gl.minimum(gl.maximum(n, 0), timeline[2] - 1))
    sequences = gl.minimum(first + at // (PARTS * RUNS), count - 1)
    units = at // RUNS % PARTS * TILE.width + gl.program_id(0) * TILE.units + at % RUNS * WORDS
    prefetch(cells_at(Matrix, skip + row, timeline, sequences, units, PARTS * TILE.width, LAYER))


@gluon.jit
def prefetch_forward(
    tensors: gl.tuple, timeline: gl.tuple, n: gl.tensor, first: gl.tensor, ROWS: gl.constexpr,
    TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    _prefetch_step(tensors[0], 0, timeline, n, first, ROWS, 4, TILE, LAYER)


@gluon.jit
def prefetch_backward(
    tensors: gl.tuple, timeline: gl.tuple, n: gl.tensor, first: gl.tensor, ROWS: gl.constexpr,
    TILE: gl.constexpr, LAYER: gl.constexpr,
) -> None:  # fmt: skip
    _prefetch_step(tensors[0], 0, timeline, n, first, ROWS, 4, TILE, LAYER)
    _prefetch_step(tensors[2], 2 * timeline[3], timeline, n - 1, first, ROWS, 1, TILE, LAYER)
    _prefetch_step(tensors[4], 0, timeline, n, first, ROWS, 1, TILE, LAYER)
