"""Streaming results to the host through two pinned buffers, while the device computes the next."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

Label = TypeVar("Label")
Rows = dict[str, Tensor]  # each with one row per token


def to_host(results: Iterable[tuple[Label, Rows]], device: torch.device) -> Iterator[tuple[Label, Rows]]:
    """Yield each of `results` on the host. Its tensors are valid until the next is asked for."""
    if device.type != "cuda":
        for label, rows in results:
            yield label, {name: tensor.cpu() for name, tensor in rows.items()}
        return
    copier = torch.cuda.Stream(device)
    buffers = _PinnedBuffer(copier), _PinnedBuffer(copier)
    waiting = None
    for index, (label, rows) in enumerate(results):
        buffers[index % 2].start_copy(rows)
        if waiting:
            yield waiting[0], waiting[1].finish_copy()
        waiting = label, buffers[index % 2]
    if waiting:
        yield waiting[0], waiting[1].finish_copy()


class _PinnedBuffer:
    def __init__(self, copier: torch.cuda.Stream) -> None:
        self.copier, self.copied = copier, torch.cuda.Event()
        self.space: Rows = {}
        self.filled: Rows = {}

    def start_copy(self, rows: Rows) -> None:
        for name, tensor in rows.items():
            if name not in self.space or len(self.space[name]) < len(tensor):
                self.space[name] = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        self.filled = {name: self.space[name][: len(tensor)] for name, tensor in rows.items()}
        self.copier.wait_stream(torch.cuda.current_stream(self.copier.device))
        with torch.cuda.stream(self.copier):
            for name, tensor in rows.items():
                self.filled[name].copy_(tensor, non_blocking=True)
                tensor.record_stream(self.copier)  # its memory is not reused before the copy ends
        self.copied.record(self.copier)

    def finish_copy(self) -> Rows:
        self.copied.synchronize()
        return self.filled
