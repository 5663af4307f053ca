"""The parts that the Hopper forward and backward passes share: buffers, couriers and the product."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma, warpgroup_mma, warpgroup_mma_wait

from prescient_fast.kernels.gluon_tools import grid_of
from prescient_fast.kernels.hopper import ptx
from prescient_fast.kernels.tiles import HopperTile
from prescient_fast.kernels.timeline import FLAG_STRIDE, step_rows

COURIERS = gl.constexpr(4)


@gluon.constexpr_function
def chain_count(tile: HopperTile) -> int:
    return len(tile.chains)


@gluon.constexpr_function
def chain_rows(tile: HopperTile, j: int) -> int:
    return tile.chains[j]


@gluon.constexpr_function
def rows_before(tile: HopperTile, j: int) -> int:
    return sum(tile.chains[:j])


@gluon.constexpr_function
def _mma_layout(rows: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, rows, 16])


@gluon.jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    array = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(COUNT):
        mbarrier.init(array.index(i), ARRIVALS)
    return array


@gluon.jit
def inboxes(sources: gl.tuple, BLOCKS: gl.constexpr, TILE: gl.constexpr) -> gl.tuple:
    """For each chain: room for BLOCKS blocks of 64 columns, and a barrier for each group of them."""
    boxes = ()
    for j in gl.static_range(chain_count(TILE)):
        source = sources[chain_rows(TILE, j) // 32]
        blocks = gl.allocate_shared_memory(source.dtype, [BLOCKS, chain_rows(TILE, j), 64], source.layout)
        boxes = boxes + ((blocks, barriers(BLOCKS // TILE.group, 1)),)
    return boxes


@gluon.jit
def _announce(stored: gl.shared_memory_descriptor, flag: gl.tensor, n: gl.tensor) -> None:
    mbarrier.wait(stored, n & 1)
    gl.atomic_add(flag, 1, sem="release", scope="gpu")


@gluon.jit
def courier(post: gl.tuple, TILE: gl.constexpr, BACKWARD: gl.constexpr, j: gl.constexpr) -> None:
    """Tells the grid when this program's share of chain j is stored, and fetches the others' shares."""
    if j < chain_count(TILE):
        sources, boxes, stored, seen, Flags, timeline, first, column = post
        blocks, full = boxes[j]
        HALF: gl.constexpr = TILE.width // 128  # blocks that one multiplier reads
        GROUP: gl.constexpr = TILE.group
        SIDES: gl.constexpr = 1 if BACKWARD else 2
        source, flag = sources[chain_rows(TILE, j) // 32], Flags + j * FLAG_STRIDE
        for n in range(timeline[2]):
            row = step_rows(timeline, timeline[2] - 1 - n if BACKWARD else n)[0]
            corner = row.to(gl.int32) + first + rows_before(TILE, j)
            if BACKWARD:
                _announce(stored.index(j), flag, n)
            for group in gl.static_range(SIDES * HALF // GROUP):
                mbarrier.expect(full.index(group), GROUP * chain_rows(TILE, j) * 128)
            ptx.wait(flag, (n + 1 if BACKWARD else n) * TILE.programs)
            for group in gl.static_range(HALF // GROUP):  # both multipliers' first blocks go first
                for side in gl.static_range(SIDES):
                    for k in gl.static_range(side * HALF + group * GROUP, side * HALF + (group + 1) * GROUP):
                        at = [corner, column + k * 64]
                        tma.async_copy_global_to_shared(source, at, full.index(k // GROUP), blocks.index(k))
            if seen is not None:
                mbarrier.arrive(seen.index(j))
            if not BACKWARD:
                _announce(stored.index(j), flag, n)


@gluon.jit
def weight_axes(TILE: gl.constexpr) -> gl.tuple:
    """The output and term indices of a 64 x 64 block of weights, laid out for the tensor cores."""
    return grid_of(64, 64, gl.DotOperandLayout(0, _mma_layout(chain_rows(TILE, 0)), 2))


@gluon.jit
def hold_weights(pointers: gl.tensor, TILE: gl.constexpr) -> gl.tuple:
    """64 x H/2 weights, as a tuple of blocks in registers."""
    held = ()
    for k in gl.static_range(TILE.width // 128):
        held = held + (gl.load(pointers + k * 64),)
    return held


@gluon.jit
def opaque_zero(n: gl.tensor) -> gl.tensor:
    """Zero, unknown to the compiler. Added to an address, it stops that being hoisted into a register."""
    return n >> 30


@gluon.jit
def multiply(
    held: gl.tuple, box: gl.tuple, n: gl.tensor, FIRST_BLOCK: gl.constexpr, TILE: gl.constexpr
) -> gl.tensor:
    """(64, rows): the held weights times round n's blocks, each group as soon as it has arrived."""
    blocks, full = box
    ROWS: gl.constexpr = blocks.shape[1]
    layout: gl.constexpr = _mma_layout(ROWS)
    total = gl.zeros([64, ROWS], gl.float32, layout)
    for k in gl.static_range(TILE.width // 128):
        if k % TILE.group == 0:
            mbarrier.wait(full.index((FIRST_BLOCK + k) // TILE.group), n & 1)
        weights = gl.convert_layout(held[k], gl.DotOperandLayout(0, layout, 2), True)
        block = blocks.index(opaque_zero(n) + FIRST_BLOCK + k).permute((1, 0))
        total = warpgroup_mma(weights, block, total, is_async=True)
    return warpgroup_mma_wait(0, (total,))


@gluon.jit
def _play(role: gl.constexpr, arguments: gl.tuple) -> None:
    role(*arguments)  # `warp_specialize` cannot take a function that was itself an argument


@gluon.jit
def run_roles(
    cells: gl.constexpr,
    cell_args: gl.tuple,
    multiplier: gl.constexpr,
    multiplier_args: gl.tuple,
    post: gl.tuple,
    TILE: gl.constexpr,
    LAYER: gl.constexpr,
    BACKWARD: gl.constexpr,
) -> None:
    REGISTERS: gl.constexpr = TILE.width // 8 + 48  # a multiplier's weights, and room to work
    gl.warp_specialize(
        [
            (_play, (cells, (cell_args, TILE, LAYER))),
            (_play, (multiplier, (multiplier_args, TILE, gl.constexpr(0)))),
            (_play, (multiplier, (multiplier_args, TILE, gl.constexpr(1)))),
            (courier, (post, TILE, BACKWARD, gl.constexpr(0))),
            (courier, (post, TILE, BACKWARD, gl.constexpr(1))),
            (courier, (post, TILE, BACKWARD, gl.constexpr(2))),
            (courier, (post, TILE, BACKWARD, gl.constexpr(3))),
        ],
        [4, 4, 1, 1, 1, 1],
        [REGISTERS, REGISTERS, 24, 24, 24, 24],
    )
