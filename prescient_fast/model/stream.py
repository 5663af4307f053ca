"""Reading one unbroken stream of tokens as many columns at once.

An LSTM reads a single sequence slowly, but it forgets. So the stream is cut into columns, and each column
first reads the `WARM_UP` tokens before it, for their state alone.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from prescient_fast.ops.head import IGNORE
from prescient_fast.ops.stack import State

Carried = dict[str, Tensor]  # what a reader keeps from one window to the next; each is (batch, ...)
Read = Callable[[Tensor, Carried], tuple[dict[str, Tensor], Carried]]  # gives (steps, batch, width) by name

WARM_UP = 512
MOST_COLUMNS, SHORTEST_COLUMN = 80, 4 * WARM_UP
ROWS = 2**14  # in hand at a time


class Columns:
    """`<eos>` and then `text`, in columns of equal length. Position p is where `text[p]` is predicted."""

    def __init__(self, text: np.ndarray, eos: int, count: int, device: torch.device) -> None:
        self.text, self.eos, self.device = text, eos, device
        self.length = -(-len(text) // count)
        self.count = -(-len(text) // self.length)
        self.starts = torch.arange(self.count) * self.length

    def windows(self, steps: int, horizon: int = 0) -> Iterator[tuple[int, Tensor]]:
        """Each window's first step, and its (steps + horizon, count) tokens."""
        for first in range(0, self.length, steps):
            yield first, self.tokens(first, min(first + steps, self.length) + horizon)

    def tokens(self, first: int, stop: int) -> Tensor:
        """`<eos>` before the text's start, and IGNORE past its end."""
        at = np.arange(first - 1, stop - 1)[:, None] + self.starts.numpy()
        tokens = np.where(at < len(self.text), self.text.take(at, mode="clip"), IGNORE)
        tokens[at < 0] = self.eos
        return torch.from_numpy(tokens).to(self.device, torch.int64)


def read_stream(
    read: Read,
    zero_state: Callable[[int], Carried],
    text: np.ndarray,
    eos: int,
    device: torch.device,
    horizon: int = 1,
) -> Iterator[tuple[Tensor, dict[str, Tensor], Tensor]]:
    """Every position of `text` once, read on from `<eos>` and a zero state, in no particular order.

    Yields positions (rows,) on the CPU, what `read` gives as (rows, width), and the targets (rows, horizon),
    whose column n is the +n word, or IGNORE past the end.
    """
    columns = Columns(text, eos, min(MOST_COLUMNS, max(1, len(text) // SHORTEST_COLUMN)), device)
    state, steps = zero_state(columns.count), ROWS // columns.count
    if columns.count > 1:
        for first in range(-WARM_UP, 0, steps):
            state = read(columns.tokens(first, min(first + steps, 0)), state)[1]
        state = {name: torch.cat([zero, state[name][1:]]) for name, zero in zero_state(1).items()}
    for first, window in columns.windows(steps, horizon):
        found, state = read(window[:-horizon].clamp(min=0), state)
        positions = (first + torch.arange(len(window) - horizon)[:, None] + columns.starts).flatten()
        rows = {name: states.flatten(0, 1) for name, states in found.items()}
        targets = window[1:].unfold(0, horizon, 1).flatten(0, 1)
        if positions[-1] >= len(text):  # the last column is padded
            real = (positions < len(text)).nonzero()[:, 0]
            positions, real = positions[real], real.to(device)
            rows, targets = {name: value[real] for name, value in rows.items()}, targets[real]
        yield positions, rows, targets


def carried(state: list[State], suffix: str = "") -> Carried:
    """A model's state by name: h1, c1, h2 and so on."""
    return {
        f"{kind}{number}{suffix}": value
        for number, pair in enumerate(state, 1)
        for kind, value in zip("hc", pair, strict=True)
    }


def layer_states(state: Mapping[str, Tensor], layers: int, suffix: str = "") -> list[State]:
    return [(state[f"h{number}{suffix}"], state[f"c{number}{suffix}"]) for number in range(1, layers + 1)]
