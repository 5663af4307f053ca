"""What every benchmark shares: the device, the contenders of a row, and how one call is timed."""

import shutil
import subprocess
import timeit
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from prescient_fast import explain
from prescient_fast.doctor import versions
from prescient_fast.nn.parity import relative_error
from prescient_fast.ops.memory import peak_bytes

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
BEST = "best PyTorch"

Work = Callable[[], Any]


class Contender(NamedTuple):
    """One way to do a row's work. The table sets our fastest beside PyTorch's fastest for each `against`."""

    against: str
    ours: bool
    precision: str = "fp32"
    graph: bool = False  # replayed from a CUDA graph
    padded: bool = False  # built at sizes that suit the tensor cores, at no cost
    compiled: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def means(self) -> str:
        return " ".join([self.precision, *(m for m in ("padded", "compiled", "graph") if getattr(self, m))])

    def __str__(self) -> str:
        return f"{self.against}-{'ours' if self.ours else 'torch'}-{self.means}".replace(" ", "_")


def as_called() -> list[Contender]:
    """The same user code with our module and with torch's: eager, in each dtype."""
    precisions = DTYPES if ON_GPU else ["fp32"]
    return [Contender(f"as called, {name}", ours, name) for name in precisions for ours in (True, False)]


def best(padded: Iterable[bool] = (False, True), compiled: bool = False) -> list[Contender]:
    """All that an expert would try. Ours may pick its dtype and use a graph, but pads for itself."""
    if not ON_GPU:
        return []
    theirs = [Contender(BEST, False, name, True, pad, compiled) for name in DTYPES for pad in padded]
    return [Contender(BEST, True, name, graph=True) for name in ("bf16", "fp16")] + theirs


def name(shape: Iterable[int]) -> str:
    return " × ".join(map(str, shape))


def path_of(module: nn.Module, *inputs: Any) -> str:
    """The kernel that a converted LSTM or cell would run on the GPU."""
    return explain(module, *inputs).split(":")[0] if ON_GPU else ""


def worst_error(values: Iterable[Tensor], exact: Iterable[Tensor]) -> float:
    return max(relative_error(*pair) for pair in zip(values, exact, strict=True))


def peak_megabytes(work: Work) -> float | None:
    """What one call allocates on the GPU beyond its inputs."""
    return peak_bytes(work, DEVICE) / 2**20 if ON_GPU else None


def finished(work: Work, calls: int) -> Work:
    """`calls` calls back to back, as in a user's loop, and then a wait for the device."""

    def run() -> None:
        for _ in range(calls):
            work()
        if ON_GPU:
            torch.cuda.synchronize()

    return run


def repeats(work: Work) -> tuple[int, int]:
    """Calls and rounds: a round lasts about 20 ms, or 5 on a CPU, and long work gets fewer of them."""
    seconds = timeit.timeit(finished(work, 1), number=1)
    calls = min(max(round((0.02 if ON_GPU else 0.005) / seconds), 1), 200)
    return calls, min(max(round(1 / (calls * seconds)), 3), 15 if ON_GPU else 50)


@cache
def machine() -> dict[str, str]:
    """The device, the versions and, in a git checkout, the commit."""
    describe = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, capture_output=True, text=True).stdout if shutil.which("git") else ""
    return versions() | ({"commit": commit.strip()} if commit else {})
