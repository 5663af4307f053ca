"""Clipping, L2, Adam and the running average of the weights, for any number of tensors at once.

A slot is a tensor with its state. Its row of `Slots` holds addresses, so one launch reaches them all.
"""

import triton
import triton.language as tl

from prescient_fast.kernels.loops import loop

BLOCK = tl.constexpr(2048)
MOST_PARTS = tl.constexpr(512)  # programs that share a model's sum of squares
GRADIENT, WEIGHT, FIRST, SECOND, AVERAGE, SIZE, MODEL, FIRST_BLOCK, COLUMNS = map(tl.constexpr, range(9))


@triton.jit
def _floats(Address: tl.tensor) -> tl.tensor:
    return tl.load(Address).to(tl.pointer_type(tl.float32))


@triton.jit(do_not_specialize=["first"])
def adam_addresses_kernel(Slots: tl.tensor, first: tl.tensor, addresses: tl.tuple) -> None:
    """Gradients move from step to step. A launch's arguments need no copy, and a CUDA graph keeps them.

    Each address comes with its lowest bit set, or Triton would compile again for each pattern of alignments.
    """
    for number in tl.static_range(len(addresses)):
        tl.store(Slots + (first + number) * COLUMNS + GRADIENT, addresses[number] - 1)


@triton.jit
def adam_squares_kernel(Slots: tl.tensor, FirstSlots: tl.tensor, Squares: tl.tensor) -> None:
    """The grid is (models, parts), and so is Squares. A model's slots are consecutive."""
    model, part, parts = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.num_programs(1)
    squares = tl.zeros((BLOCK,), tl.float32)
    for slot in loop(tl.load(FirstSlots + model), tl.load(FirstSlots + model + 1)):
        Gradient, size = _floats(Slots + slot * COLUMNS + GRADIENT), tl.load(Slots + slot * COLUMNS + SIZE)
        for start in loop(part * BLOCK, size, parts * BLOCK):
            at = start + tl.arange(0, BLOCK)
            gradient = tl.load(Gradient + at, at < size, 0.0)
            squares += gradient * gradient
    tl.store(Squares + model * parts + part, tl.sum(squares))


@triton.jit(do_not_specialize=["parts"])
def adam_update_kernel(
    Slots: tl.tensor, SlotOfBlock: tl.tensor,
    Constants: tl.tensor,  # (slots, 5): the rate, L2, 1 − β₁, 1 − β₂ and epsilon
    Scalars: tl.tensor, Squares: tl.tensor, Norms: tl.tensor, parts: tl.tensor, max_norm: tl.tensor,
) -> None:  # fmt: skip
    slot = tl.load(SlotOfBlock + tl.program_id(0))
    Slot, Own = Slots + slot * COLUMNS, Constants + slot * 5
    model, block = tl.load(Slot + MODEL), tl.program_id(0) - tl.load(Slot + FIRST_BLOCK)
    at = block * BLOCK + tl.arange(0, BLOCK)
    inside = at < tl.load(Slot + SIZE)
    Weight, Average = _floats(Slot + WEIGHT) + at, _floats(Slot + AVERAGE) + at
    First, Second = _floats(Slot + FIRST) + at, _floats(Slot + SECOND) + at
    gradient, weight = tl.load(_floats(Slot + GRADIENT) + at, inside), tl.load(Weight, inside)
    first, second, average = tl.load(First, inside), tl.load(Second, inside), tl.load(Average, inside)

    own_parts = tl.arange(0, MOST_PARTS)
    norm = tl.sqrt(tl.sum(tl.load(Squares + model * parts + own_parts, own_parts < parts, 0.0)))
    gradient = gradient * tl.where(norm <= max_norm, 1.0, max_norm / norm) + tl.load(Own + 1) * weight
    first += tl.load(Own + 2) * (gradient - first)
    second += tl.load(Own + 3) * (gradient * gradient - second)
    spread = tl.sqrt(second * tl.load(Scalars + 1)) + tl.load(Own + 4)
    weight -= tl.load(Own) * tl.load(Scalars) * first / spread
    average += tl.load(Scalars + 2) * (weight - average)

    tl.store(Weight, weight, inside)
    tl.store(First, first, inside)
    tl.store(Second, second, inside)
    tl.store(Average, average, inside)
    tl.store(Norms + model, norm, block == 0)
