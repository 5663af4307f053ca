"""Makes matrix products of CPU tensors behave as cuBLAS's do: fp32 sums, `out_dtype`, TF32 where allowed."""

import contextlib
import functools
import warnings

import torch

_HALVES = (torch.float16, torch.bfloat16)
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_OPERATORS = ("mm", "bmm", "addmm", "baddbmm")
_stock = {
    name: torch.library.get_kernel(f"aten::{name}", "CPU")
    for operator in _OPERATORS
    for name in (operator, f"{operator}.out")
}


@contextlib.contextmanager
def standing_in_for_cublas(gpu):
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # torch warns of any kernel that is overridden
            for name in _OPERATORS:
                for overload in ("", ".out", ".dtype", ".dtype_out"):
                    library.impl(
                        name + overload, functools.partial(_product, gpu, name), "CPU", allow_override=True
                    )
        yield


def _product(gpu, name, *arguments, out=None, **scalars):
    given = {} if out is None else {"out": out}
    named = isinstance(arguments[-1], torch.dtype)
    *tensors, dtype = arguments if named else (*arguments, arguments[-1].dtype)
    *addend, a, b = tensors
    tf32 = a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    if not (named or tf32 or a.dtype in _HALVES):
        return _stock[name if out is None else f"{name}.out"].call_boxed(_CPU, *tensors, **scalars, **given)

    # Some releases of torch also add an fp32 matrix to a half product, but not every one that we support.
    if any(t.dtype != a.dtype for t in tensors):
        raise RuntimeError(f"{name}: the operands must have the same dtype, not {[t.dtype for t in tensors]}")
    if dtype != a.dtype and (dtype != torch.float32 or a.dtype not in _HALVES):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    if out is not None and out.dtype != dtype:
        raise RuntimeError(f"{name}: expected `out` to be {dtype}, not {out.dtype}")
    if a.dtype in _HALVES and not gpu.execute and a.shape[-1] == b.shape[-2]:
        return a.new_zeros(*a.shape[:-1], b.shape[-1], dtype=dtype) if out is None else out
    shape = (*a.shape[:-1], b.shape[-1])
    out = a.new_full(shape, torch.nan, dtype=dtype) if out is None else out
    if out.shape != shape:
        out.resize_(shape)

    def multiply():
        wide = torch.promote_types(a.dtype, torch.float32)
        operands = [_rounded_to_tf32(t) if tf32 else t.to(wide) for t in (a, b)]
        out.copy_(_stock[name].call_boxed(_CPU, *(t.to(wide) for t in addend), *operands, **scalars))

    gpu.streams.run(gpu.streams.current.handle, multiply)
    return out


def _rounded_to_tf32(x):
    rounded = ((x.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)
    return torch.where(x.isnan(), x, rounded)
