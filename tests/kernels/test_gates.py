import pytest
import torch

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from prescient_fast.kernels.dot import operand  # noqa: E402
from prescient_fast.kernels.gates import _tanh  # noqa: E402


@triton.jit
def tanh_kernel(X, Y):
    at = tl.arange(0, 1024)
    tl.store(Y + at, _tanh(tl.load(X + at), False))


@triton.jit
def rounding_kernel(X, Y):
    at = tl.arange(0, 1024)
    tl.store(Y + at, operand(tl.load(X + at), True))


def test_tanh_is_good_to_fp32_at_every_size(kernel_device):
    x = torch.logspace(-20, 3, 512, device=kernel_device)
    x = torch.cat([x, -x])
    y = torch.empty_like(x)
    tanh_kernel[(1,)](x, y)
    torch.testing.assert_close(y.double(), x.double().tanh(), rtol=1e-6, atol=0)


def test_tf32_rounding_is_to_the_nearest_and_keeps_what_is_not_finite(kernel_device):
    x = torch.randn(1024, device=kernel_device) * 100
    x[:3] = torch.tensor([torch.inf, -torch.inf, 0])
    x.view(torch.int32)[3] = 0x7FFFFFFF  # the NaN that a GPU makes
    rounded = torch.empty_like(x)
    rounding_kernel[(1,)](x, rounded)
    torch.testing.assert_close(rounded, x, rtol=2**-11, atol=0, equal_nan=True)
    assert not (rounded.view(torch.int32) & 0x1FFF).any()
