"""fp32 through fp16 products, which have TF32's 11 bits at half the bytes. Powers of two restore the range.

Each weight matrix has one scale. Each row of inputs, states and gate gradients has its own, so no sequence or
step loses precision to another. Two tables hold them, each with one row of its own and then one for each row:

- `Scales`, 8 fp32 wide. Its own row has the scales of the input and the recurrent weights. The others have
  those of the two products (x, h, reverse h), and from `RAW` on those of the operands alone.
- `Tops`, 4 wide, fp32 bits as int32, whose order is the same. The rows have the largest gate gradient and
  each direction's bound on it. Its own row is `narrow`'s: two exponents and two counters.
"""

import math

import triton
import triton.language as tl

RAW = tl.constexpr(4)
H_GAIN = tl.constexpr(2.0**15)  # every h but the initial one is under 1


@triton.jit
def scales_of(Scales: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return Scales + (1 + rows) * 8


@triton.jit
def record_scale(pointers: tl.tensor, scale: tl.tensor, weight_scale: tl.tensor, live: tl.tensor) -> None:
    tl.store(pointers, scale * weight_scale, live)
    tl.store(pointers + RAW, scale, live)


@triton.jit
def tops_of(Tops: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return Tops + (1 + rows) * 4


@triton.jit
def bits(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int32, bitcast=True)


@triton.jit
def power(exponent: tl.tensor) -> tl.tensor:
    """Two to a biased exponent, or 0 for 0."""
    return (exponent << 23).to(tl.float32, bitcast=True)


@triton.jit
def magnitude(x: tl.tensor) -> tl.tensor:
    """What is not finite stays so at any scale, and must not flush the rest to zero."""
    size = tl.abs(x)
    return tl.where(size < float("inf"), size, 0.0)


@triton.jit
def exponent_for(top_bits: tl.tensor, PLACE: tl.constexpr = 14) -> tl.tensor:
    """The biased exponent of the scale that puts `top` between 2^PLACE and twice that."""
    return tl.minimum(tl.maximum((top_bits >> 23) - PLACE, 1), 253)


@triton.jit
def scale_for(top_bits: tl.tensor, PLACE: tl.constexpr = 14) -> tl.tuple:
    """That scale and its inverse."""
    exponent = exponent_for(top_bits, PLACE)
    return power(exponent), power(254 - exponent)


@triton.jit
def largest_gate(d_gates: tl.tuple) -> tl.tensor:
    halves = (
        tl.maximum(tl.abs(d_gates[0]), tl.abs(d_gates[1])),
        tl.maximum(tl.abs(d_gates[2]), tl.abs(d_gates[3])),
    )
    return magnitude(tl.maximum(halves[0], halves[1]))


# Programs that exchange gate gradients must agree on a row's scale before they know its largest. So a row has
# a bound b, the largest of: its own dy; the later step's gate gradients times the largest recurrent weight;
# and dc * (1 + |c|). Since f * c_before is within 1 of c, no gate gradient exceeds (1.3 * 4W + 4) * b.


@triton.jit
def cell_bound(dc: tl.tensor, c: tl.tensor) -> tl.tensor:
    return magnitude(dc * (1 + tl.abs(c)))


@triton.constexpr_function
def bound_place(width: int) -> int:
    return math.floor(math.log2(65504 / (1.3 * 4 * width + 4))) - 1
