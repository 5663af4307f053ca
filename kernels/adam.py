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


@triton.jit
def _block(Slots: tl.tensor, SlotOfBlock: tl.tensor) -> tl.tuple:
    """This program's slot, that slot's row, its elements, and which of them exist."""
    slot = tl.load(SlotOfBlock + tl.program_id(0))
    Slot = Slots + slot * COLUMNS
    at = (tl.program_id(0) - tl.load(Slot + FIRST_BLOCK)) * BLOCK + tl.arange(0, BLOCK)
    return slot, Slot, at, at < tl.load(Slot + SIZE)


@triton.jit
def _averaged(average: tl.tensor, weight: tl.tensor, Share: tl.tensor) -> tl.tensor:
    return average + tl.load(Share) * (weight - average)


@triton.jit(do_not_specialize=["parts"])
def adam_update_kernel(
    Slots: tl.tensor, SlotOfBlock: tl.tensor,
    Constants: tl.tensor,  # (slots, 5): the rate, L2, 1 − β₁, 1 − β₂ and epsilon
    Scalars: tl.tensor, Squares: tl.tensor, Norms: tl.tensor,
    Owed: tl.tensor,  # receives the average's share, for `adam_average_kernel`; or None, to average here
    parts: tl.tensor, max_norm: tl.tensor,
) -> None:  # fmt: skip
    slot, Slot, at, inside = _block(Slots, SlotOfBlock)
    Own, model = Constants + slot * 5, tl.load(Slot + MODEL)
    Weight, Average = _floats(Slot + WEIGHT) + at, _floats(Slot + AVERAGE) + at
    First, Second = _floats(Slot + FIRST) + at, _floats(Slot + SECOND) + at
    gradient, weight = tl.load(_floats(Slot + GRADIENT) + at, inside), tl.load(Weight, inside)
    first, second = tl.load(First, inside), tl.load(Second, inside)
    if Owed is None:
        average = tl.load(Average, inside)

    own_parts = tl.arange(0, MOST_PARTS)
    norm = tl.sqrt(tl.sum(tl.load(Squares + model * parts + own_parts, own_parts < parts, 0.0)))
    gradient = gradient * tl.where(norm <= max_norm, 1.0, max_norm / norm) + tl.load(Own + 1) * weight
    first += tl.load(Own + 2) * (gradient - first)
    second += tl.load(Own + 3) * (gradient * gradient - second)
    spread = tl.sqrt(second * tl.load(Scalars + 1)) + tl.load(Own + 4)
    weight -= tl.load(Own) * tl.load(Scalars) * first / spread

    tl.store(Weight, weight, inside)
    tl.store(First, first, inside)
    tl.store(Second, second, inside)
    tl.store(Norms + model, norm, tl.program_id(0) == tl.load(Slot + FIRST_BLOCK))
    if Owed is None:
        tl.store(Average, _averaged(average, weight, Scalars + 2), inside)
    else:
        tl.store(Owed, tl.load(Scalars + 2), tl.program_id(0) == 0)


@triton.jit
def adam_average_kernel(Slots: tl.tensor, SlotOfBlock: tl.tensor, Owed: tl.tensor) -> None:
    _, Slot, at, inside = _block(Slots, SlotOfBlock)
    Weight, Average = _floats(Slot + WEIGHT) + at, _floats(Slot + AVERAGE) + at
    tl.store(Average, _averaged(tl.load(Average, inside), tl.load(Weight, inside), Owed), inside)
