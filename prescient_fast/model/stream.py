"""Reading one unbroken stream of tokens as many columns at once.

An LSTM reads a single sequence slowly, but it forgets. So the stream is cut into columns, and they are read
again and again, each from the state in which its neighbour last ended, until those states stop moving.
After k rounds the first k columns are exact whatever the model; two or three rounds usually settle all.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from prescient_fast.ops.head import IGNORE

Carried = dict[str, Tensor]  # what a reader keeps from one window to the next; each is (batch, ...)

SETTLED = 1e-3  # the root mean square change of a state that counts as none


class Columns:
    """`<eos>` and then `text`, in columns of equal length. Position p is where `text[p]` is predicted."""

    def __init__(self, text: np.ndarray, eos: int, count: int, device: torch.device) -> None:
        self.text, self.eos, self.device = text, eos, device
        self.length = -(-len(text) // count)
        self.count = -(-len(text) // self.length)
        self.starts = torch.arange(self.count) * self.length

    def windows(self, steps: int, horizon: int = 0) -> Iterator[tuple[int, Tensor]]:
        """Each window's first step, and its (steps + horizon, count) tokens: IGNORE past the text's end."""
        for first in range(0, self.length, steps):
            last = min(first + steps, self.length) + horizon
            at = np.arange(first - 1, last - 1)[:, None] + self.starts.numpy()
            tokens = np.where(at < len(self.text), self.text.take(at, mode="clip"), IGNORE)
            tokens[at < 0] = self.eos
            yield first, torch.from_numpy(tokens).to(self.device, torch.int64)


def starting_states(
    read: Callable[[Tensor, Carried], Carried], zeros: Carried, columns: Columns, steps: int
) -> Carried:
    """The state in which one unbroken reading from `zeros` enters each column."""
    starts = zeros
    for _ in range(columns.count - 1):
        state = starts
        for _, tokens in columns.windows(steps):
            state = read(tokens.clamp(min=0), state)
        before, starts = starts, {name: torch.cat([zeros[name][:1], state[name][:-1]]) for name in zeros}
        # Through tanh, as the model sees its cells: one that counts without bound has long since saturated.
        changes = ((starts[name].tanh() - before[name].tanh()).square().mean().sqrt() for name in zeros)
        if not any(change > SETTLED for change in changes):
            break
    return starts
