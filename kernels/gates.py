"""The LSTM's gate arithmetic, in fp32, for every recurrence kernel.

The forget gate is kept as its distance from the nearer of 0 and 1, negative if that is 0. Half precision
would round an f above 0.998 to 1, and with it the gate's gradient to 0.
"""

import triton
import triton.language as tl


@triton.jit
def _tanh(x: tl.tensor, FAST: tl.constexpr) -> tl.tensor:
    if FAST:  # one instruction, good to 11 bits: for half precision only
        y = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:  # near zero the exponential form cancels, so the Taylor series takes over
        s = x * x
        series = 62 / 2835 + s * (-1382 / 155925 + s * (21844 / 6081075))
        series = -1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * series))
        y = tl.where(s < 0.25, x + x * s * series, 1 - 2 / (1 + tl.exp(2 * x)))
    return y


@triton.jit
def _sigmoid(x: tl.tensor, FAST: tl.constexpr) -> tl.tensor:
    return 0.5 * _tanh(0.5 * x, FAST) + 0.5 if FAST else 1 / (1 + tl.exp(-x))


@triton.jit
def load_gates(pointers: tl.tensor, live: tl.tensor, H: tl.constexpr) -> tl.tuple:
    """The four gates of some cells, as stored: torch's order, H apart."""
    return (
        tl.load(pointers, live, 0.0),
        tl.load(pointers + H, live, 0.0),
        tl.load(pointers + 2 * H, live, 0.0),
        tl.load(pointers + 3 * H, live, 0.0),
    )


@triton.jit
def store_gates(pointers: tl.tensor, gates: tl.tuple, live: tl.tensor, H: tl.constexpr) -> None:
    for k in tl.static_range(4):
        tl.store(pointers + k * H, gates[k], live)


@triton.jit
def split_gates(product: tl.tensor) -> tl.tuple:
    """(rows, 4 * units) into four (rows, units)."""
    ROWS: tl.constexpr = product.shape[0]
    UNITS: tl.constexpr = product.shape[1] // 4
    ig, fo = tl.split(tl.permute(tl.reshape(product, (ROWS, 2, 2, UNITS)), (0, 3, 1, 2)))
    i, g = tl.split(ig)
    f, o = tl.split(fo)
    return i, f, g, o


@triton.jit
def cell_forward(
    from_state: tl.tuple, from_input: tl.tuple, bias: tl.tuple, c: tl.tensor, FAST: tl.constexpr
) -> tl.tuple:
    """One step, from the three parts of each gate's sum. Returns h, c and the gates to save."""
    i = _sigmoid(from_state[0] + from_input[0] + bias[0], FAST)
    forget = from_state[1] + from_input[1] + bias[1]
    distance = _sigmoid(-tl.abs(forget), False)  # its error would add up over time
    g = _tanh(from_state[2] + from_input[2] + bias[2], FAST)
    o = _sigmoid(from_state[3] + from_input[3] + bias[3], FAST)
    c = tl.where(forget < 0, distance, 1 - distance) * c + i * g
    return o * _tanh(c, FAST), c, (i, tl.where(forget < 0, distance * -1.0, distance), g, o)


@triton.jit
def forget_gate(kept: tl.tensor) -> tl.tensor:
    kept = kept.to(tl.float32)
    return tl.where(kept.to(tl.int32, bitcast=True) < 0, -kept, 1 - kept)  # by its sign bit, as it may be -0


@triton.jit
def cell_backward(
    gates: tl.tuple, c_before: tl.tensor, c: tl.tensor, dh: tl.tensor, dc: tl.tensor, FAST: tl.constexpr
) -> tl.tuple:
    """One step back. Returns the gradients of the gates' sums and of `c_before`."""
    i, distance = gates[0].to(tl.float32), tl.abs(gates[1].to(tl.float32))
    g, o = gates[2].to(tl.float32), gates[3].to(tl.float32)
    squashed = _tanh(c, FAST)
    dc += dh * o * (1 - squashed * squashed)
    d_gates = (
        dc * g * i * (1 - i),
        dc * c_before * distance * (1 - distance),
        dc * i * (1 - g * g),
        dh * squashed * o * (1 - o),
    )
    return d_gates, dc * forget_gate(gates[1])
