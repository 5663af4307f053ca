"""Operands of a matrix product, rounded to TF32 as cuBLAS rounds them."""

import triton
import triton.language as tl


@triton.jit
def operand(x: tl.tensor, TF32: tl.constexpr) -> tl.tensor:
    """Rounds fp32 to the nearest TF32. The tensor cores would truncate it, at twice the error."""
    if TF32:
        binade = (x.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
        x = ((x + binade * (1 / 2048)).to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
    return x
