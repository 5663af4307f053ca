"""Work that nothing needs yet, run on the multiprocessors that a later recurrence leaves idle."""

from collections.abc import Callable
from functools import lru_cache
from typing import Self

from torch import cuda

Work = Callable[[], object]


@lru_cache(64)
def _side_stream(main: cuda.Stream) -> cuda.Stream:
    """One for each, as cuBLAS keeps a workspace for every stream, which two at once must not share."""
    return cuda.Stream(main.device)


class Overlap:
    """A piece of work must hold all that it reads and leaves, allocated beforehand on the caller's stream.

    It is kept until that stream has waited for it, so the allocator cannot hand out memory that is in use.
    As a context manager, it waits even if an error ends the block.
    """

    def __init__(self) -> None:
        self.waiting: list[Work] = []
        self.found_room = False
        self._running: tuple[cuda.Stream, cuda.Stream, list[Work]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._join()

    def beside(self, recurrence: Work) -> None:
        """Launch `recurrence`, which leaves room, and on a second stream any work that waits."""
        self.found_room = True
        if not self.waiting:
            recurrence()
            return
        self._join()
        main = cuda.current_stream()
        side = _side_stream(main)
        side.wait_stream(main)
        self._running, self.waiting = (main, side, self.waiting), []
        recurrence()  # first, as it cannot start until all its multiprocessors are free
        with cuda.stream(side):
            for work in self._running[2]:
                work()

    def finish(self) -> None:
        """What follows on this stream sees all the work done."""
        while self.waiting:
            self.waiting.pop(0)()
        self._join()

    def _join(self) -> None:
        if self._running is not None:
            main, side, _ = self._running
            main.wait_stream(side)
            self._running = None
