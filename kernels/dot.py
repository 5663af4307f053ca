"""fp32 on the tensor cores: rounded to TF32 as cuBLAS rounds it, or split in a high and a low half."""

import triton
import triton.language as tl


@triton.jit
def operand(x: tl.tensor, TF32: tl.constexpr) -> tl.tensor:
    """Rounds fp32 to the nearest TF32. The tensor cores would truncate it, at twice the error."""
    if TF32:
        binade = (x.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
        x = ((x + binade * (1 / 2048)).to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
    return x


@triton.jit
def store_halves(
    At: tl.tensor, to_low: tl.tensor, x: tl.tensor, mask: tl.tensor, SPLIT: tl.constexpr
) -> None:
    high = x.to(At.dtype.element_ty)
    tl.store(At, high, mask)
    if SPLIT:
        tl.store(At + to_low, x - high.to(tl.float32), mask)


@triton.jit
def dot_of_halves(a: tl.tensor, a_low: tl.tensor, b: tl.tensor, b_low: tl.tensor) -> tl.tensor:
    """Add it to the total outside: tensor cores truncate their running sum, so that is kept short."""
    return tl.dot(a, b, tl.dot(a, b_low, tl.dot(a_low, b)))  # the small terms first
