"""A user's mask of resets, checked and turned to time-major order."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from prescient_fast.gpu import capturing


def checked_resets(mask: Any, input: Tensor | PackedSequence, batch_first: bool) -> Tensor:
    """`mask` as (steps, batch)."""
    if isinstance(input, PackedSequence) and isinstance(mask, PackedSequence):
        mask, lengths = pad_packed_sequence(mask, batch_first)
        if not torch.equal(
            lengths, pad_packed_sequence(PackedSequence(input.data.detach()[:, 0], *input[1:]))[1]
        ):
            raise ValueError("packed resets must have the lengths of the packed input")
    if not isinstance(mask, Tensor):
        raise TypeError(f"resets must be a tensor of bools or of 0 and 1, not a {type(mask).__name__}")
    if isinstance(input, PackedSequence):
        steps, batch = len(input.batch_sizes), int(input.batch_sizes[0])
        shape: tuple[int, ...] = (batch, steps) if batch_first else (steps, batch)
        if mask.dim() == 2 and mask.shape[int(batch_first)] > steps:  # padded past the longest sequence
            mask = mask.narrow(int(batch_first), 0, steps)
    else:
        shape = input.shape[:-1]
    if mask.shape != shape:
        axes = "steps," if len(shape) == 1 else "batch, steps" if batch_first else "steps, batch"
        raise ValueError(f"resets must have the shape ({axes}) = {tuple(shape)}, not {tuple(mask.shape)}")
    if mask.dtype != torch.bool:
        mask = mask.detach() if mask.requires_grad else mask
        _check_values(mask)
    return mask[:, None] if mask.dim() == 1 else mask.T if batch_first else mask


def _check_values(mask: Tensor) -> None:
    message = "resets must hold only bools, or 0 and 1"
    if mask.is_meta or torch._C._are_functorch_transforms_active():  # it has no values to read
        return
    if torch.compiler.is_compiling() or capturing(mask.device):
        torch._assert_async(((mask == 0) | (mask == 1)).all(), message)
        return
    values = (mask.float() if mask.dtype == torch.bfloat16 else mask).numpy(force=True)
    if len(others := values[(values != 0) & (values != 1)]):
        raise ValueError(f"{message}, and it holds {others[0]}")
