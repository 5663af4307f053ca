"""What Gluon has no word for: spin waits, and partial sums that carry their own flag."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from prescient_fast.kernels.gluon_tools import SPIN

_WAIT = gl.constexpr(f"""{{ .reg .pred p; .reg .u32 n; {SPIN.value}
    ld.acquire.gpu.global.s32 $0, [$1]; setp.lt.s32 p, $0, $2; @p bra SPIN;
    fence.proxy.async.global; }}""")


@gluon.jit
def wait(flag: gl.tensor, count: gl.tensor) -> None:
    """Spin until `flag` reaches `count`, then let the copy engine see what came before it."""
    gl.inline_asm_elementwise(_WAIT, "=&r,l,r,~{memory}", [flag, count], gl.int32, False, 1)


@gluon.jit
def store_tagged(pointers: gl.tensor, values: gl.tensor, tag: gl.tensor) -> None:
    """Stores fp32 with `tag` as its lowest bit. Each thread must hold runs of four neighbours."""
    words = values.to(gl.int32, bitcast=True) & -2 | tag
    store: gl.constexpr = "st.relaxed.gpu.global.v4.b32 [$4], {$8, $9, $10, $11};"
    gl.inline_asm_elementwise(store, "=r,=r,=r,=r,l,l,l,l,r,r,r,r", [pointers, words], gl.int32, False, 4)


@gluon.constexpr_function
def _sum_tagged_ptx(width: int, stride: int, spin: str) -> str:
    words = [[f"v{part * width + i}" for i in range(width)] for part in range(8)]
    flat = [word for part in words for word in part]
    lines = ["{ .reg .pred p; .reg .b32 v<32>, late, n;", spin, "mov.b32 late, 0;"]
    for k, part in enumerate(words):
        lines.append(
            f"ld.relaxed.gpu.global.v{width}.b32 {{{', '.join(part)}}}, [${width} + {4 * k * stride}];"
        )
    lines += [f"lop3.b32 late, late, {word}, ${2 * width}, 0xF6;" for word in flat]  # late |= word ^ tag
    lines.append("and.b32 late, late, 1; setp.ne.b32 p, late, 0; vote.sync.any.pred p, p, -1; @p bra SPIN;")
    lines += [f"and.b32 {word}, {word}, -2;" for word in flat]  # a tag left on Inf would make it NaN
    for i in range(width):
        lines.append(f"add.f32 ${i}, {words[0][i]}, {words[1][i]};")
        lines += [f"add.f32 ${i}, ${i}, {part[i]};" for part in words[2:]]
    return "\n".join([*lines, "}"])


@gluon.constexpr_function
def _sum_tagged_constraints(width: int) -> str:
    return ",".join(["=&f"] * width + ["l"] * width + ["r"] * width)


@gluon.jit
def sum_tagged(pointers: gl.tensor, tag: gl.tensor, STRIDE: gl.constexpr) -> gl.tensor:
    """Sums eight parts, STRIDE words apart, once every word carries `tag`. One run a thread."""
    WIDTH: gl.constexpr = pointers.shape[0] // 128
    code: gl.constexpr = _sum_tagged_ptx(WIDTH, STRIDE, SPIN)
    return gl.inline_asm_elementwise(
        code, _sum_tagged_constraints(WIDTH), [pointers, tag], gl.float32, False, WIDTH
    )
