"""What stands around the kernels: launches, cuBLAS and the counter."""

import pytest
import torch
import triton
import triton.language as tl

from prescient_fast.gpu import describe
from tests.emulator import KernelFault, counted, emulated_gpu


@triton.jit
def increment(X):
    tl.store(X, tl.load(X) + 1)


@triton.jit
def increment_listed(Table):
    increment(tl.load(Table).to(tl.pointer_type(tl.float32)))


def launch_directly(kernel, *arguments):
    kernel.run(1, 1, 1, 0, kernel.function, kernel.packed_metadata, None, None, None, *arguments)


def test_gpus_nest_and_leave_nothing_behind():
    x = torch.zeros(1)
    with emulated_gpu(90) as outer:
        kernel = increment[(1,)](x)
        with emulated_gpu(86, execute=False) as inner:
            assert describe(x.device).capability == 86
            increment[(1,)](x)
            with pytest.raises(KernelFault, match="sm_90"):
                launch_directly(kernel, x)
        launch_directly(kernel, x)
    assert (x, len(outer.launches), [launch.name for launch in inner.launches]) == (2, 2, ["increment"])
    assert describe(x.device) is None
    with pytest.raises(NotImplementedError):
        torch.mm(*torch.ones(2, 1, 1).half(), out_dtype=torch.float32)


def test_a_kernel_may_be_given_addresses():
    x = torch.zeros(8)
    with emulated_gpu():
        launch_directly(increment[(1,)](x), x.data_ptr() + 16)
        increment_listed[(1,)](torch.tensor([x.data_ptr() + 4]))
    assert x.tolist() == [1, 1, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_products_are_summed_in_fp32(dtype):
    a, b, c = torch.randn(3, 32, 32).to(dtype)
    exact, out = a.float() @ b.float(), torch.empty(32, 32)
    with emulated_gpu():
        assert torch.equal(a @ b, exact.to(dtype))
        assert torch.equal(torch.mm(a, b, out_dtype=torch.float32), exact)
        assert torch.equal(torch.mm(a, b, out_dtype=torch.float32, out=out), exact)
        torch.testing.assert_close(torch.bmm(a[None], b[None], out_dtype=torch.float32)[0], exact)
        torch.testing.assert_close(torch.addmm(c, a, b, out_dtype=torch.float32, beta=2), exact + 2 * c)
        with pytest.raises(RuntimeError, match="same dtype"):
            torch.mm(a, b.float())


@pytest.mark.parametrize("precision,expected", [("ieee", 1 + 2**-12), ("tf32", 1)])
def test_fp32_products_follow_the_tf32_setting(precision, expected, set_matmul_precision):
    set_matmul_precision(precision)
    with emulated_gpu():
        assert torch.tensor([[1 + 2**-12]]) @ torch.ones(1, 1) == expected


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_counter_tells_launches_from_views_and_allocations(mode):
    x = torch.ones(4, 4).half()
    with emulated_gpu() as gpu, mode(), counted(gpu) as count:
        y = torch.mm(x.reshape(2, 8), x.view(8, 2).to(torch.float16), out_dtype=torch.float32)
        increment[(1,)](torch.empty(2, 2).copy_(y))
    assert count.launched == ["mm", "copy_", "increment"]
    assert count.called == ["view", "view", "mm", "empty", "copy_"]


def test_the_counter_sees_the_backward_pass():
    x = torch.ones(4, requires_grad=True)
    y = x.exp()
    with emulated_gpu() as gpu, counted(gpu) as count:
        torch.autograd.grad(y, x, x.detach())
    assert count.launched == ["mul"]
