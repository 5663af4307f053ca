"""A packed batch's table on the device: see `timeline`."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from prescient_fast.kernels.launch import Launcher

_CHUNK = 128


@triton.jit
def write_table(Table: tl.tensor, first: tl.tensor, entries: tl.tuple) -> None:
    for k in tl.static_range(len(entries)):
        tl.store(Table + _decoded(first) + k, _decoded(entries[k]))


@triton.jit
def _decoded(number: tl.tensor) -> tl.tensor:
    return (number >> 1).to(tl.int32)


def _encoded(numbers: np.ndarray) -> list[int]:
    """Odd and 64 bits wide, so that no value makes Triton compile again."""
    return (2 * numbers + (2**40 + 1)).tolist()


_write_table = Launcher(write_table, num_warps=1)


def device_table(batch_sizes: np.ndarray, device: torch.device, capturing: bool) -> Tensor:
    """A CUDA graph cannot capture a copy from the host's memory, but it keeps a kernel's arguments."""
    lengths = np.searchsorted(-batch_sizes, -np.arange(batch_sizes[0]))
    entries = np.concatenate([lengths, [0], batch_sizes.cumsum()])
    if not capturing:
        return torch.from_numpy(entries.astype(np.int32)).to(device, non_blocking=True)
    entries = np.pad(entries, (0, -len(entries) % _CHUNK))
    table = torch.empty(len(entries), dtype=torch.int32, device=device)
    for first in range(0, len(entries), _CHUNK):
        _write_table(
            (1,), table, *_encoded(np.array([first])), tuple(_encoded(entries[first : first + _CHUNK]))
        )
    return table
