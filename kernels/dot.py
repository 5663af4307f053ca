"""A matrix product that treats TF32 as cuBLAS does."""

import triton
import triton.language as tl


@triton.jit
def operand(x, TF32: tl.constexpr):
    """Rounds fp32 to the nearest TF32. The tensor cores would truncate it, at twice the error."""
    if TF32:
        binade = (x.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
        x = ((x + binade * (1 / 2048)).to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
    return x


@triton.jit
def dot(a, b, total, TF32: tl.constexpr):
    """`total + a @ b.T`, for two results of `operand`."""
    return tl.dot(a, tl.trans(b), total, input_precision="tf32" if TF32 else "ieee")
