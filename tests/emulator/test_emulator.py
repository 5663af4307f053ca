"""Why to trust the emulator: it computes what torch does, and finds the faults that are planted here."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from tests.emulator import KernelFault, emulated_gpu


def error(ours, exact):
    return ((ours.double() - exact).norm() / exact.norm()).item()


@triton.jit
def product(A, B, C, a_row, a_term, b_term, b_column):
    rows, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for first in range(0, 128, 32):
        terms = first + tl.arange(0, 32)
        a = tl.load(A + rows[:, None] * a_row + terms * a_term)
        total = tl.dot(a, tl.load(B + terms[:, None] * b_term + rows * b_column), total)
    tl.store(C + rows[:, None] * 64 + rows, total)


@pytest.mark.parametrize("capability", [86, 90])
@pytest.mark.parametrize(
    "dtype,turned", [(torch.float16, False), (torch.bfloat16, True), (torch.float32, False)]
)
def test_a_pipelined_product(capability, dtype, turned):
    a, b, c = torch.randn(64, 128).to(dtype), torch.randn(128, 64).to(dtype), torch.empty(64, 64)
    a, b = (a.T.contiguous().T, b) if turned else (a, b.T.contiguous().T)
    with emulated_gpu(capability):
        product[(1,)](a, b, c, *a.stride(), *b.stride())
    least, most = (1e-4, 1e-3) if dtype == torch.float32 else (0, 1e-6)  # Triton's default is TF32
    assert least <= error(c, a.double() @ b.double()) < most


@triton.jit
def doubled(Source, Result):
    Result.store([0, 0], 2 * Source.load([8, 0]))


def test_the_copy_engine_pads_and_crops():
    source, result = torch.randn(20, 24).half(), torch.zeros(15, 24).half()
    with emulated_gpu(90):
        doubled[(1,)](*(TensorDescriptor.from_tensor(t, [16, 32]) for t in (source, result)))
    assert torch.equal(result, torch.cat([2 * source[8:], torch.zeros(3, 24).half()]))


@triton.jit
def functions(X, Y):
    at = tl.arange(0, 128)
    stacked: tl.constexpr = "{ .reg .u64 at; mov.u64 at, 8; st.local.f32 [at], $1; ld.local.f32 $0, [at]; }"
    x = tl.inline_asm_elementwise(stacked, "=f,f", [tl.load(X + at)], tl.float32, False, 1)
    tl.store(Y + at, tl.log(x) + tl.exp(x) / tl.sqrt(x) + libdevice.log1p(x) + libdevice.expm1(x))
    tl.store(Y + 128 + at, tl.cumsum(x, 0) + tl.argmax(x, 0) + tl.sin(x))
    tl.store(Y + 256 + at, tl.sort(x) + x.to(tl.float16, fp_downcast_rounding="rtz"))
    tl.store(Y + 384 + at, tl.log(x.to(tl.float64)) + tl.floor(x * 9))
    tl.atomic_max(Y + 512 + at * 0, -x)
    tl.atomic_add(Y + 513 + at * 0, x)
    tl.store(Y + 514 + at, tl.randint(0, at).to(tl.uint32) == 0x6627E8D5, at == 0)  # Philox's known answer


def test_functions_scans_and_atomics():
    x, y = torch.rand(128) + 0.5, torch.full((515,), -9.0)
    with emulated_gpu():
        functions[(1,)](x, y)
    truncated = (x.view(torch.int32) & -(2**13)).view(torch.float32)
    expected = [
        x.log() + x.exp() / x.sqrt() + x.log1p() + x.expm1(),
        x.cumsum(0) + x.argmax() + x.sin(),
        x.sort().values + truncated,
        x.log() + (x * 9).floor(),
        torch.stack([-x.min(), x.sum() - 9, torch.tensor(1.0)]),
    ]
    torch.testing.assert_close(y, torch.cat(expected))


@triton.jit
def compared(X, Y):
    at = tl.arange(0, 256)
    pairs: tl.constexpr = """{ .reg .pred p, q; setp.ltu.f16x2 p|q, $2, $3;
        selp.b32 $0, 1, 0, p; selp.b32 $1, 1, 0, q; }"""
    x, y = tl.load(X + at), tl.load(X + 256 + at)
    tl.store(Y + at, tl.inline_asm_elementwise(pairs, "=r,=r,r,r", [x, y], tl.int32, True, 2))


def test_pairs_of_halves_are_compared():
    x, y = torch.randn(2, 256).half(), torch.zeros(256, dtype=torch.int32)
    x[0, ::7] = torch.nan
    with emulated_gpu():
        compared[(1,)](x, y)
    assert torch.equal(y.bool(), ~(x[0] >= x[1]))


@triton.jit
def paired(X, Y):
    at = tl.arange(0, 256)
    pairs: tl.constexpr = "{ .reg .b32 sum; add.s16x2 sum, $1, $2; max.s16x2 $0, sum, $2; }"
    x, y = tl.load(X + at), tl.load(X + 256 + at)
    tl.store(Y + at, tl.inline_asm_elementwise(pairs, "=r,r,r", [x, y], tl.int16, True, 2))


def test_pairs_of_short_integers_carry_nothing_between_them():
    x, y = torch.randint(-(2**15), 2**15, (2, 256), dtype=torch.int16), torch.zeros(256, dtype=torch.int16)
    with emulated_gpu():
        paired[(1,)](x, y)
    assert torch.equal(y, torch.maximum(x[0] + x[1], x[1]))


@triton.jit
def faulty(X, FAULT: tl.constexpr):
    at = tl.arange(0, 512)
    if FAULT == "illegal":
        tl.store(X + at + 1024, 0)
    elif FAULT == "misaligned":
        tl.inline_asm_elementwise("st.global.v2.b32 [$1], {0, 0};", "=r,l", [X + at], tl.int32, False, 1)
    elif FAULT == "hangs":
        while tl.atomic_add(X, 0, sem="acquire") == 0:
            pass
    elif FAULT == "assertion":
        tl.device_assert(tl.load(X + at) == 1, "planted")
    else:
        tl.store(X + at, at)
        if FAULT != "race":
            tl.debug_barrier()
        tl.store(X + 512 + at, tl.load(X + (at + 256) % 512))


@pytest.mark.parametrize("fault", ["illegal", "misaligned", "hangs", "assertion"])
def test_a_fault_is_named(fault):
    with emulated_gpu(), pytest.raises(KernelFault, match=fault):
        faulty[(1,)](torch.zeros(1024, dtype=torch.int32), fault, debug=fault == "assertion")


@pytest.mark.parametrize("fault", ["race", "none"])
def test_a_missing_barrier_gives_a_wrong_result(fault):
    x = torch.zeros(1024, dtype=torch.int32)
    with emulated_gpu():
        faulty[(1,)](x, fault)
    assert torch.equal(x[512:], x[:512].roll(256)) == (fault == "none")


@triton.jit
def meeting(Arrived):
    tl.atomic_add(Arrived, 1)
    while tl.atomic_add(Arrived, 0) < tl.num_programs(0):
        pass


def test_only_a_cooperative_grid_that_fits_is_all_resident():
    with emulated_gpu():
        meeting[(8,)](arrived := torch.zeros(1, dtype=torch.int32), launch_cooperative_grid=True)
        assert arrived == 8
        with pytest.raises(KernelFault, match="hangs"):
            meeting[(8,)](arrived.zero_())
        with pytest.raises(KernelFault, match="too large"):
            meeting[(10_000,)](arrived.zero_(), launch_cooperative_grid=True)
