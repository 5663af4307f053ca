"""How the head multiplies, for a precision and a GPU. This file needs no Triton."""

from dataclasses import dataclass
from functools import cache

import torch

from prescient_fast.gpu import Gpu

SIDE = 128  # a tile of logits has this many rows, and this many words
BAND = 16  # rows in one program of the kernels that work on rows
RANGE_PARTS = 256  # programs that share the search for a matrix's largest value


@dataclass(frozen=True)
class HeadTile:
    narrow: bool  # the products take fp16, whose range needs care, and not bf16
    scaled: bool  # fp32 operands are brought into that range by a power of two
    split: bool  # each operand is a high half above a low half, and a product is three
    descriptors: bool  # before sm_90 Triton would turn them into loads of one number at a time
    depth: int
    warps: int

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self.narrow else torch.bfloat16

    @property
    def halves(self) -> int:
        return 2 if self.split else 1


@cache
def choose_tile(precision: str, gpu: Gpu) -> HeadTile:
    """`precision` is bf16, fp16, tf32 or fp32. fp16 has the same 11 bits as TF32, at twice the speed."""
    split, hopper = precision == "fp32", gpu.capability == 90
    return HeadTile(
        narrow=precision != "bf16",
        scaled=precision in ("tf32", "fp32"),
        split=split,
        descriptors=gpu.capability >= 90,
        depth=32 if split and not hopper else 64,  # elsewhere three stages of both halves would not fit
        warps=4 if hopper and not split else 8,  # otherwise four warps would run out of registers
    )
