"""Whether the head runs on its kernels, in chunks of torch's operations, or is left to torch whole."""

import torch
from torch import Tensor

from prescient_fast.gpu import describe, on_gpu
from prescient_fast.ops.backend import (
    device_obstacle,
    dtype_obstacle,
    recording_a_graph,
    transform_obstacle,
    unless_forced,
)
from prescient_fast.ops.precision import tf32_in_linear

FEWEST_LOGITS = 2**24
TOLERANCES = {"bf16": 3e-2, "fp16": 4e-3, "tf32": 4e-3, "fp32": 2e-5}  # of a check on first use
_MOST_WORDS = 128 * 65535  # the vocabulary's tiles are the grid's second axis
_SLOW_FP32 = (80, 90, 100, 103)  # where three half-precision products are far quicker than one in fp32
_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


def fits(x: Tensor, weight: Tensor, bias: Tensor | None, words: Tensor | None) -> bool:
    """Whether these are plain tensors, not empty, whose shapes and devices agree."""
    return (
        not (recording_a_graph() or transform_obstacle(x, weight, bias, words))
        and (x.is_cpu or x.is_cuda)
        and x.is_floating_point()
        and weight.dim() == 2
        and x.shape[-1:] == weight.shape[1:]
        and x.numel() > 0
        and weight.numel() > 0
        and (words is None or (words.dtype == torch.int64 and words.shape == x.shape[:-1]))
        and (bias is None or bias.shape == weight.shape[:1])
        and all(t is None or t.device == x.device for t in (weight, bias, words))
    )


def size_obstacle(rows: int, weight: Tensor) -> str | None:
    """Why torch's few passes over all the logits are quicker than our many over the operands."""
    words, width = weight.shape
    if rows * words >= FEWEST_LOGITS:
        return None
    # On a CPU, with no launches to pay for, what counts is the size of the operands.
    if rows * words >= 2**20 + 2 * (rows + words) * width and not on_gpu(weight):
        return None
    return unless_forced("so few logits do not repay fusing")


def precision_of(weight: Tensor, dtype: torch.dtype) -> str:
    """What products in `dtype` must keep: bf16, fp16, tf32 or fp32."""
    return "tf32" if dtype == torch.float32 and tf32_in_linear(weight) else _NAMES[dtype]


def kernel_obstacle(weight: Tensor, dtype: torch.dtype) -> str | None:
    """Why the kernels do not take products in `dtype`, short of their check on first use."""
    if obstacle := device_obstacle(weight.device) or dtype_obstacle(weight.device, dtype):
        return obstacle
    if weight.shape[0] > _MOST_WORDS:
        return f"the vocabulary has more than {_MOST_WORDS:,} words"
    gpu = describe(weight.device)
    if gpu is not None and gpu.capability not in _SLOW_FP32 and precision_of(weight, dtype) == "fp32":
        return unless_forced("without TF32, this GPU's tensor cores are no quicker than cuBLAS in fp32")
    return None


def sample_like(
    x: Tensor, weight: Tensor, biases: Tensor | None, groups: int, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """A small case for a first use: input, weight, biases and words, which compile to the same kernels."""
    rows, width, words = 144 * groups, 80 if weight.shape[1] % 16 == 0 else 76, 200

    def drawn(like: Tensor, *shape: int) -> Tensor:
        return (torch.randn(shape, generator=generator, device=like.device) / 2).to(like.dtype)

    return (
        drawn(x, rows, width),
        drawn(weight, words, width),
        None if biases is None else drawn(biases, groups, words),
        torch.randint(words, (rows,), generator=generator, device=x.device),
    )
