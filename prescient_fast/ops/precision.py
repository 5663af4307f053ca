"""Dtypes and TF32: what the user has allowed."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from prescient_fast.gpu import constant_when_compiled, on_gpu

_CUDA: Any = torch.backends.cudnn  # its setting is the parent of both below
_MATMUL: Any = torch.backends.cuda.matmul
_RNN: Any = torch.backends.cudnn.rnn
_NO_TF32 = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"  # which overrules both, in cuDNN and cuBLAS


@constant_when_compiled
def matmul_allows_tf32() -> bool:
    return _MATMUL.fp32_precision == "tf32" and not _NO_TF32


@constant_when_compiled
def _lstm_allows_tf32() -> bool:
    """cuDNN has its own setting, which allows TF32 by default."""
    return (_RNN if torch.backends.cudnn.enabled else _MATMUL).fp32_precision == "tf32" and not _NO_TF32


@constant_when_compiled
def matmul_sums_in_fp16() -> bool:
    """Then cuBLAS refuses to give an fp16 product in fp32."""
    return _MATMUL.allow_fp16_accumulation


def tf32_in_linear(x: Tensor) -> bool:
    return on_gpu(x) and x.dtype == torch.float32 and matmul_allows_tf32()


def tf32_in_lstm(x: Tensor) -> bool:
    return on_gpu(x) and x.dtype == torch.float32 and _lstm_allows_tf32()


@contextlib.contextmanager
def strict_fp32() -> Iterator[None]:
    """No TF32, in LSTMs or in matrix products, ours or torch's.

    A setting that is written no longer follows its parent, so only those that ignore it are written.
    """
    inherited = _CUDA.fp32_precision == torch.backends.fp32_precision  # type: ignore[attr-defined]
    changed = [(_CUDA, "none" if inherited else _CUDA.fp32_precision)]
    try:
        _CUDA.fp32_precision = "ieee"
        for backend in (_MATMUL, _RNN):
            if backend.fp32_precision == "tf32":
                changed.append((backend, "tf32"))
                backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, before in changed:
            backend.fp32_precision = before


class _Splitting(threading.local):
    allowed = False


splitting = _Splitting()


@contextlib.contextmanager
def split_fp32() -> Iterator[None]:
    """An LSTM without TF32 or gradients may multiply high and low fp16 halves, which have 22 bits.

    That takes values whose sizes differ little within a row or a matrix, as a language model's do.
    """
    before, splitting.allowed = splitting.allowed, True
    try:
        yield
    finally:
        splitting.allowed = before


def autocast_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a matrix product would take `x`."""
    if autocasting(x) and x.is_floating_point() and x.dtype != torch.float64:
        return torch.get_autocast_dtype(x.device.type)
    return x.dtype


def no_autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    return torch.autocast(x.device.type, enabled=False) if autocasting(x) else contextlib.nullcontext()


def autocasting(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(
        "cuda" if x.is_cuda else "cpu" if x.is_cpu else x.device.type
    )


def at_least_fp32(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def fit(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, copy: bool = False) -> Tensor:
    """`tensor` cast, and cropped or padded with zeros, contiguous and aligned. It may be `tensor` itself."""
    if tensor.shape == shape:
        if not copy and tensor.dtype == dtype and tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
            return tensor
        return tensor.new_empty(shape, dtype=dtype).copy_(tensor)
    common = tuple(slice(min(sizes)) for sizes in zip(shape, tensor.shape, strict=True))
    grows = any(new > old for new, old in zip(shape, tensor.shape, strict=True))
    fitted = tensor.new_zeros(shape, dtype=dtype) if grows else tensor.new_empty(shape, dtype=dtype)
    fitted[common] = tensor[common]
    return fitted
