"""Relay's exchanges, and the layouts in which each is made once."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from prescient_fast.kernels.gluon_tools import SPIN


@gluon.constexpr_function
def cell_layout(units: int) -> gl.DistributedLinearLayout:
    """One cell a thread: a warp has two sequences of 16 units."""
    lanes, warps = [[1, 0], [0, 1], [0, 2], [0, 4], [0, 8]], [[2, 0], [4, 0], [0, 16]][: 2 + units // 32]
    return gl.DistributedLinearLayout([], lanes, warps, [], [8, units])


@gluon.constexpr_function
def polled_layout(warps: int) -> gl.DistributedLinearLayout:
    """The right operand's layout with each word once. Triton's holds it twice, and would poll twice."""
    lanes = [[0, 8, 0], [0, 16, 0], [0, 0, 1], [0, 0, 2], [0, 0, 4]]
    across = [[1, 0, 0], [2, 0, 0], [4, 0, 0]][: 2 + warps // 8]
    return gl.DistributedLinearLayout([[0, 1, 0], [0, 2, 0], [0, 4, 0]], lanes, across, [], [warps, 32, 8])


@gluon.constexpr_function
def _await_ptx(blocks: int, stride: int, spin: str) -> str:
    lines = ["{ .reg .pred p; .reg .b32 late, w, n;", spin, "mov.b32 late, 0;"]
    for k in range(blocks):
        words = ", ".join(f"${4 * k + i}" for i in range(4))
        lines.append(f"ld.relaxed.gpu.global.v4.b32 {{{words}}}, [${4 * blocks} + {k * stride}];")
    # Only 0xFFFF has its top bit set both as it is and when taken from 0xFFFE.
    lines += [f"sub.u32 w, 0xFFFEFFFE, ${i}; lop3.b32 late, late, w, ${i}, 0xF8;" for i in range(4 * blocks)]
    lines.append("and.b32 late, late, 0x80008000; setp.ne.b32 p, late, 0;")
    return "\n".join([*lines, "vote.sync.any.pred p, p, -1; @p bra SPIN; }"])


@gluon.constexpr_function
def _await_constraints(blocks: int) -> str:
    return ",".join(["=&r"] * 4 * blocks + ["l"] * 8)


@gluon.constexpr_function
def _times(item: gl.dtype, count: int) -> tuple[gl.dtype, ...]:
    return (item,) * count


@gluon.jit
def await_state(pointers: gl.tensor, BLOCKS: gl.constexpr, STRIDE: gl.constexpr) -> gl.tuple:
    """Loads blocks, STRIDE bytes apart, until none holds the mark 0xFFFF: a NaN that no cast produces."""
    code: gl.constexpr = _await_ptx(BLOCKS, STRIDE, SPIN)
    return gl.inline_asm_elementwise(
        code, _await_constraints(BLOCKS), [pointers], _times(pointers.dtype.element_ty, BLOCKS), False, 8
    )


@gluon.jit
def store_state(pointers: gl.tensor, h: gl.tensor, live: gl.tensor) -> None:
    code: gl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $3, 0; @p st.relaxed.gpu.global.b16 [$1], $2; }"
    arguments = [pointers, h.to(gl.int16, bitcast=True), live.to(gl.int32)]
    gl.inline_asm_elementwise(code, "=r,l,h,r", arguments, gl.int32, False, 1)


@gluon.constexpr_function
def _scatter_ptx(offset: int) -> str:
    store = f"st.relaxed.gpu.global.v4.b32 [$4 + {offset}], {{$8, $9, $10, $11}};"
    return f"{{ .reg .pred p; setp.ne.b32 p, $12, 0; @p {store} }}"


@gluon.jit
def scatter(
    pointers: gl.tensor, OFFSET: gl.constexpr, share: gl.tensor, tag: gl.tensor, live: gl.tensor
) -> None:
    """Stores a thread's four sums together, OFFSET bytes on, with `tag` as their lowest bit."""
    arguments = [pointers, share.to(gl.int32, bitcast=True) & -2 | tag, live.to(gl.int32)]
    constraints: gl.constexpr = "=r,=r,=r,=r,l,l,l,l,r,r,r,r,r,r,r,r"
    gl.inline_asm_elementwise(_scatter_ptx(OFFSET), constraints, arguments, gl.int32, False, 4)


@gluon.constexpr_function
def _gather_ptx(parts: int, stride: int, spin: str) -> str:
    lines = [f"{{ .reg .pred p; .reg .b32 v<{parts}>, late, n;", "mov.b32 $0, 0; setp.eq.b32 p, $3, 0;"]
    lines += ["@p bra DONE;", spin, "mov.b32 late, 0;"]
    lines += [f"ld.relaxed.gpu.global.b32 v{k}, [$1 + {k * stride}];" for k in range(parts)]
    lines += [f"lop3.b32 late, late, v{k}, $2, 0xF6;" for k in range(parts)]  # late |= word ^ tag
    lines.append("and.b32 late, late, 1; setp.ne.b32 p, late, 0; @p bra SPIN;")
    lines += [f"and.b32 v{k}, v{k}, -2;" for k in range(parts)]  # a tag left on Inf would make it NaN
    while parts > 1:
        lines += [f"add.f32 v{k}, v{k}, v{k + (parts + 1) // 2};" for k in range(parts // 2)]
        parts = (parts + 1) // 2
    return "\n".join([*lines, "mov.b32 $0, v0; DONE: }"])


@gluon.jit
def gather(
    pointers: gl.tensor, tag: gl.tensor, live: gl.tensor, PARTS: gl.constexpr, STRIDE: gl.constexpr
) -> gl.tensor:
    """Sums one word of every writer, STRIDE bytes apart, once each carries `tag`."""
    code: gl.constexpr = _gather_ptx(PARTS, STRIDE, SPIN)
    return gl.inline_asm_elementwise(
        code, "=&f,l,r,r", [pointers, tag, live.to(gl.int32)], gl.float32, False, 1
    )
