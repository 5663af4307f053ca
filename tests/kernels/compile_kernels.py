"""Compiles kernels for an absent GPU, and prints what each needs as a line of JSON.

Usage: python -m tests.kernels.compile_kernels GPU some|all
"""

import itertools
import json
import sys

import torch

from prescient_fast.kernels.adam import adam
from prescient_fast.kernels.head import Logits, Output, exp_logits
from prescient_fast.kernels.recurrence import Backward, Forward, Timeline, run_recurrence
from prescient_fast.kernels.tiles import plan_head, plan_recurrence
from tests.kernels.absent_gpu import GPUS, compiling_for, resources

BF16, FP16, TF32, FP32 = (
    (torch.bfloat16, False),
    (torch.float16, False),
    (torch.float32, True),
    (torch.float32, False),
)
WIDTHS = [32, 64, *range(128, 2049, 128), 3072, 4096, 8192]


def recurrence(plan, dtype, packed=False, save=True):
    width, wide = plan.tile.hidden, torch.empty(16)  # nothing runs, so only dtypes and row lengths matter
    timeline = Timeline(torch.empty(16, dtype=torch.int32) if packed else None, 1, 2)
    gates, hs = torch.empty(2, 4 * width, dtype=dtype), torch.empty(4, width, dtype=dtype)
    run_recurrence(Forward(gates, hs, wide, hs, wide if save else None, wide), timeline, plan)
    if save:
        run_recurrence(Backward(gates, hs, wide, hs, gates, wide, wide), timeline, plan)


def head(tile, dtype):
    x, weights, exps = (torch.empty(128, columns, dtype=dtype) for columns in (400, 400, 128))
    wide, wanted = torch.empty(128), torch.empty(128, dtype=torch.bool)
    logits = Logits(x, weights, wide, torch.empty(128, dtype=torch.int64))
    exp_logits(logits, tile, None, wide)
    if dtype == torch.float16:
        exp_logits(logits, tile, Output(exps, wide, gain=wide))
    else:
        exp_logits(logits, tile, Output(exps, wide), wide)
        exp_logits(logits, tile, Output(exps, wide, wanted=wanted))


def launches(gpu, everything):
    def plan(batch, width, kind):
        return plan_recurrence(batch, width, kind[0].itemsize, kind[1], gpu)

    if everything:  # fp16 takes the tiles of bf16
        sizes = itertools.product(range(16, 8200, 16), WIDTHS, (BF16, TF32, FP32))
        plans = {(plan(*size), size[2][0]): None for size in sizes}
        yield from ((recurrence, *case) for case in plans)
    yield recurrence, plan(80, 1152, BF16), torch.bfloat16
    yield recurrence, plan(32, 256, FP16), torch.float16, True
    yield recurrence, plan(32, 512, TF32), torch.float32, False, False
    for dtype, tf32 in (BF16, FP16, TF32, FP32) if everything else (BF16,):
        yield head, plan_head(dtype.itemsize, tf32, gpu), dtype
    yield adam, (torch.empty(16),) * 5, torch.empty(()), torch.empty(3), (0.1,) * 5


if __name__ == "__main__":
    gpu = GPUS[sys.argv[1]]
    for launch, *arguments in launches(gpu, sys.argv[2] == "all"):
        with compiling_for(gpu) as kernels:
            launch(*arguments)
        for kernel in kernels:
            print(
                json.dumps({"case": "" if launch is adam else str(arguments), **resources(kernel)}),
                flush=True,
            )
