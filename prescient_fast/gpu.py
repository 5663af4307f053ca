"""The description of a GPU: all that a choice of kernel may depend on, and the sizes that suit it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C._dynamo import eval_frame

Function = TypeVar("Function", bound=Callable[..., Any])


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, which would take seconds to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def never_compiled(function: Function) -> Function:
    """Where it runs between compiled graphs, `torch.compiler.disable`, again without that import."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def aligned(size: int, multiple: int = 8) -> int:
    """The next size whose rows the tensor cores can read at full speed."""
    return (size + multiple - 1) // multiple * multiple


class Gpu(NamedTuple):
    capability: int  # 90 is sm_90
    multiprocessors: int
    shared_memory: int  # bytes that one program may use


KNOWN = {
    "A100": Gpu(80, 108, 163 * 1024),
    "RTX 3090": Gpu(86, 82, 99 * 1024),
    "A10": Gpu(86, 72, 99 * 1024),
    "L4": Gpu(89, 58, 99 * 1024),
    "L40S": Gpu(89, 142, 99 * 1024),
    "RTX 4090": Gpu(89, 128, 99 * 1024),
    "H100": Gpu(90, 132, 227 * 1024),
    "H200": Gpu(90, 132, 227 * 1024),
    "B200": Gpu(100, 148, 227 * 1024),
    "RTX 5090": Gpu(120, 170, 99 * 1024),
    "T4": Gpu(75, 40, 64 * 1024),
    "V100": Gpu(70, 80, 96 * 1024),
}

# The interpreter runs its programs one after another, so none may wait for another.
INTERPRETER = Gpu(capability=0, multiprocessors=0, shared_memory=99 * 1024)


class Pretence(NamedTuple):
    gpu: Gpu
    runs: bool  # whether its kernels give results


pretence: Pretence | None = None


@contextmanager
def pretending(gpu: Gpu, runs: bool = True) -> Iterator[None]:
    """Inside, every tensor is routed as if it were on `gpu`."""
    global pretence
    before, pretence = pretence, Pretence(gpu, runs)
    try:
        yield
    finally:
        pretence = before


def only_describing() -> bool:
    """Whether the GPU is a pretended one whose kernels give no results."""
    return pretence is not None and not pretence.runs


def on_gpu(tensor: torch.Tensor) -> bool:
    """Whether torch's settings for CUDA, such as TF32, apply to `tensor`."""
    return tensor.is_cuda or pretence is not None


def capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def describe(device: torch.device) -> Gpu | None:
    """The NVIDIA GPU behind `device`, the interpreter where a user has asked for it, or else None."""
    if pretence is not None:
        return pretence.gpu
    if device.type == "cuda":
        return None if torch.version.hip else Gpu(*_properties(device))
    if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
        return INTERPRETER if os.environ.get("PRESCIENT_BACKEND") == "triton" else None
    return None


@cache
def _cached_properties(device: torch.device) -> tuple[int, int, int]:
    gpu: Any = torch.cuda.get_device_properties(device)
    return 10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin


@constant_when_compiled
def _properties(device: torch.device) -> tuple[int, int, int]:
    return _cached_properties(device)
