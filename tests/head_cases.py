"""Cases for the head's tests."""

import torch
import torch.nn.functional as F

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def case(device, dtype=torch.float32, rows=70, width=13, words=150):
    x, weight, bias = (
        torch.randn(shape).to(device, dtype) for shape in ((rows, width), (words, width), (words,))
    )
    return x, weight / width**0.5, bias, torch.randint(words, (rows,), device=device)


def stock(x, weight, target, linear_bias=None, **settings):
    return F.cross_entropy(F.linear(x, weight, linear_bias), target, **settings)
