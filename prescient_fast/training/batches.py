"""Windows of training text. Each depends on the seed and its step alone, so a run can resume anywhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Batches:
    """Each text is a ring that its columns walk round, evenly spaced, from a new offset every epoch."""

    parts: Sequence[tuple[np.ndarray, int]]  # a text, and how many columns read it
    length: int
    steps: int
    seed: int

    @classmethod
    def mixed(
        cls,
        text: np.ndarray,
        other: np.ndarray,
        share: float,
        batch_size: int,
        length: int,
        steps: int,
        seed: int,
    ) -> "Batches":
        """Batches of `text`, with `other` in a `share` of the columns: at least one, and never all."""
        columns = min(max(round(share * batch_size), share > 0), batch_size - 1)
        return cls([(text, batch_size - columns), (other, columns)], length, steps, seed)

    @property
    def batch_size(self) -> int:
        return sum(columns for _, columns in self.parts)

    def windows(self, steps: range, horizon: int) -> np.ndarray:
        """(steps, length + horizon, batch): the tokens to read, and then those that only serve as targets."""
        ahead = np.arange(self.length + horizon)[:, None]
        blocks = [
            text[(self._starts(len(text), columns, steps)[:, None] + ahead) % len(text)]
            for text, columns in self.parts
            if columns
        ]
        return np.concatenate(blocks, axis=2, dtype=np.int64)

    def _starts(self, tokens: int, columns: int, steps: range) -> np.ndarray:
        epochs, within = np.divmod(np.array(steps), steps_for(1, tokens, columns, self.length))
        offsets = {epoch: np.random.default_rng([self.seed, epoch]).integers(tokens) for epoch in set(epochs)}
        firsts = np.array([offsets[epoch] for epoch in epochs]) + within * self.length
        return firsts[:, None] + np.arange(columns) * tokens // columns


def steps_for(epochs: float, tokens: int, batch_size: int, length: int) -> int:
    return math.ceil(epochs * max(1, tokens // (batch_size * length)))
