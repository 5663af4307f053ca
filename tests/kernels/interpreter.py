"""Makes Triton's interpreter compute bf16 as a GPU does. It keeps bf16 as raw uint16, and truncates to it."""

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle

from prescient_fast.ops import backend


def _widened(handle):
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def repair(monkeypatch):
    dot, cast, call = (
        InterpreterBuilder.create_dot,
        InterpreterBuilder.cast_impl,
        InterpretedFunction.__call__,
    )

    def rounding_cast(builder, source, dtype):
        if dtype.scalar != tl.bfloat16:
            return cast(builder, _widened(source), dtype)
        return TensorHandle(torch.tensor(source.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)

    def wide_dot(builder, a, b, *rest):
        return dot(builder, _widened(a), _widened(b), *rest)

    def quick_call(function, *args, **kwargs):
        """Most of a test's time would go on patching `tl` again for each call, which the launch has done."""
        if function.fn.__module__.startswith("prescient_fast"):
            return function.rewrite()(*args, **kwargs)
        return call(function, *args, **kwargs)

    monkeypatch.setattr(InterpretedFunction, "__call__", quick_call)
    monkeypatch.setattr(InterpreterBuilder, "cast_impl", rounding_cast)
    monkeypatch.setattr(InterpreterBuilder, "create_dot", wide_dot)
    monkeypatch.setattr(backend, "INTERPRETED_DTYPES", (torch.float32, torch.float16, torch.bfloat16))
