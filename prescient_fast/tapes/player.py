"""Finds the tape for some work, or decides that it is time to record one."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from prescient_fast import gpu
from prescient_fast.tapes.recorder import Recorder, Tape, no_collecting, recording

_WORTH_A_TAPE = 3  # runs, and one more for each tape that there is: recording costs as much as ten
_MOST_TAPES = 128
_MOST_COUNTED = 4096


class Player:
    """Of one piece of work."""

    def __init__(self) -> None:
        self.tapes: dict[Hashable, Tape | None] = {}
        self.counts: dict[Hashable, int] = {}

    @gpu.never_compiled
    def run(self, work: Callable[..., Any], *groups: Sequence[Any]) -> Any:
        """`work(*groups)`, whose very first argument is a tensor on the device that it uses.

        The work keeps to one stream, and multiplies without autocast. What it does may depend only on its
        tensors' layouts, on the other arguments' values and on the GPU.
        """
        x = groups[0][0]
        if (
            recording.recorder is not None
            or torch._C._len_torch_dispatch_stack()  # a selective checkpoint must see the same calls twice
            or (x.is_cuda and x.get_device() != torch.cuda.current_device())
        ):
            return work(*groups)
        key = (gpu.pretence, *[
            (a.shape, a.stride(), a.dtype, a.device, a.data_ptr() & 15) if isinstance(a, Tensor) else a
            for group in groups for a in (*group, "|")
        ])  # fmt: skip
        if tape := self.tapes.get(key):
            if not torch._C._is_any_autocast_enabled():
                return tape(*groups)
            with torch.autocast(x.device.type, enabled=False):
                return tape(*groups)
        if gpu.capturing(x.device) or not self._is_due(key):  # a capture puts off the checks on first use
            return work(*groups)
        with no_collecting(), Recorder(groups) as recorder:
            results = work(*recorder.groups)
        self.tapes[key] = recorder.tape(results)
        return results

    def _is_due(self, key: Hashable) -> bool:
        if len(self.counts) >= _MOST_COUNTED or len(self.tapes) >= _MOST_TAPES:
            self.counts.clear()
        if len(self.tapes) >= _MOST_TAPES:
            self.tapes.clear()
        self.counts[key] = count = self.counts.get(key, 0) + 1
        return count >= _WORTH_A_TAPE + len(self.tapes) and key not in self.tapes


@lru_cache(256)
def player_of(*work: Hashable) -> Player:
    """Its arguments name the work, with any settings that it depends on."""
    return Player()
