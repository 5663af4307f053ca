"""A user's mask of resets, checked and turned to time-major order."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence


def checked_resets(mask: Any, input: Tensor | PackedSequence, batch_first: bool) -> Tensor:
    """`mask` as (steps, batch), on the input's device."""
    if isinstance(input, PackedSequence):
        x, shape = input.data, (len(input.batch_sizes), int(input.batch_sizes[0]))
        if isinstance(mask, PackedSequence):
            mask = pad_packed_sequence(mask, batch_first)[0]
        shape = shape[::-1] if batch_first else shape
        axes = "batch, longest sequence" if batch_first else "longest sequence, batch"
    else:
        x, shape = input, input.shape[:-1]  # type: ignore[assignment]
        axes = "steps," if x.dim() == 2 else "batch, steps" if batch_first else "steps, batch"
    if not isinstance(mask, Tensor):
        raise TypeError(f"resets must be a tensor of bools or of 0 and 1, not a {type(mask).__name__}")
    if mask.shape != shape:
        raise ValueError(f"resets must have the shape ({axes}) = {tuple(shape)}, not {tuple(mask.shape)}")
    if mask.dtype != torch.bool:
        mask = mask.detach() if mask.requires_grad else mask
        _check_values(mask)
    if mask.device != x.device:
        mask = mask.to(x.device)
    return mask[:, None] if mask.dim() == 1 else mask.T if batch_first else mask


def _check_values(mask: Tensor) -> None:
    message = "resets must hold only bools, or 0 and 1"
    if mask.is_meta or torch._C._are_functorch_transforms_active():  # it has no values to read
        return
    if torch.compiler.is_compiling() or (mask.is_cuda and torch.cuda.is_current_stream_capturing()):
        torch._assert_async(((mask == 0) | (mask == 1)).all(), message)
        return
    values = (mask.float() if mask.dtype == torch.bfloat16 else mask).numpy(force=True)
    if len(others := values[(values != 0) & (values != 1)]):
        raise ValueError(f"{message}, and it holds {others[0]}")
