"""A second stream. Under an even seed its work runs as late as it may: when the first stream waits for it."""

import contextlib
import weakref
from unittest import mock

from torch.utils._python_dispatch import _disable_current_modes

from prescient_fast.kernels import overlap
from tests.emulator.core import KernelFault


class Stream:
    def __init__(self, device=None, handle=1):
        self.device, self.handle, self.follows, self.queued = device, handle, not handle, []

    def wait_stream(self, other):
        for work, storages in other.queued:
            if any(storage() is None for storage in storages):
                raise KernelFault("memory was freed while a second stream might still use it")
            with _disable_current_modes():
                work()
        other.queued, other.follows, self.follows = [], not other.handle, True


class Streams:
    """Stands in for `torch.cuda`, where kernels are overlapped."""

    Stream = Stream

    def __init__(self, late):
        self.late, self.current, self.sides = late, Stream(handle=0), set()

    def current_stream(self):
        return self.current

    @contextlib.contextmanager
    def stream(self, side):
        if not side.follows:
            raise KernelFault("a second stream must first wait for the work that it depends on")
        self.sides.add(side)
        main, self.current = self.current, side
        try:
            yield
        finally:
            self.current = main

    def run(self, handle, work, storages=()):
        """`work` is for the stream with this handle, and needs `storages` without holding them."""
        if handle != self.current.handle:
            raise KernelFault("a launch went to another stream than the current one")
        if handle and self.late:
            self.current.queued.append((work, [weakref.ref(storage) for storage in storages]))
        else:
            work()


@contextlib.contextmanager
def streaming(streams):
    with mock.patch.object(overlap, "cuda", streams):
        yield
    if any(side.follows for side in streams.sides):
        raise KernelFault("nothing waited for a second stream")
