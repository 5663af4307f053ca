"""The emulated GPU as tests see it."""

import contextlib
import dataclasses

from prescient_fast.gpu import KNOWN, Gpu, pretending
from prescient_fast.ops.first_use import checking
from tests.emulator.arguments import noting_addresses
from tests.emulator.core import library
from tests.emulator.cublas import standing_in_for_cublas
from tests.emulator.driver import driving
from tests.emulator.streams import Streams, streaming


@dataclasses.dataclass
class EmulatedGpu:
    capability: int
    multiprocessors: int
    shared_memory: int
    seed: int  # picks the order of the warps
    execute: bool
    streams: Streams
    launches: list = dataclasses.field(default_factory=list)
    counts: list = dataclasses.field(default_factory=list)

    def note(self, launch):
        if not checking():
            self.launches.append(launch)
            for count in self.counts:
                count.launched.append(launch.name)


@contextlib.contextmanager
def emulated_gpu(gpu=90, seed=0, execute=True):
    """Inside, CPU tensors take the route that they would on `gpu`, and its kernels run here.

    `gpu` is a capability, a name in `KNOWN` or a `Gpu`. With `execute=False`, launches are compiled, checked
    and listed, but not run.
    """
    library()
    description = _described(gpu)
    emulated = EmulatedGpu(*description, seed, execute, Streams(late=seed % 2 == 0))
    with (
        pretending(description, runs=execute),
        driving(emulated),
        standing_in_for_cublas(emulated),
        noting_addresses(),
        streaming(emulated.streams),
    ):
        yield emulated


def _described(gpu):
    if isinstance(gpu, int):
        return next((known for known in KNOWN.values() if known.capability == gpu), Gpu(gpu, 20, 99 * 1024))
    return KNOWN[gpu] if isinstance(gpu, str) else gpu
