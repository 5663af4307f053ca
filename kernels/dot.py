"""A matrix product that treats TF32 as cuBLAS does."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def operand(x: tl.tensor, TF32: tl.constexpr) -> tl.tensor:
    """Rounds fp32 to the nearest TF32. The tensor cores would truncate it, at twice the error."""
    if TF32:
        binade = (x.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
        x = ((x + binade * (1 / 2048)).to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
    return x


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, TF32: tl.constexpr) -> tl.tensor:
    """`total + a @ b.T`, for two operands that are already rounded."""
    return tl.dot(a, tl.trans(b), total, input_precision="tf32" if TF32 else "ieee")


def rounded_to_tf32(weights: Tensor) -> Tensor:
    """Veltkamp's split. Weights that are rounded beforehand reach the tensor cores through no register."""
    scaled = weights * (2**13 + 1)
    return scaled.sub_(scaled - weights)
