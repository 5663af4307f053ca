"""Windows of training text. Each depends on the seed and its step alone, so a run can resume anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Batches:
    """Each text is a ring that its columns walk round, evenly spaced, from a new offset every epoch."""

    parts: Sequence[tuple[np.ndarray, int]]  # a text, and how many columns read it
    length: int
    seed: int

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
        per_epoch = max(1, tokens // (columns * self.length))
        epochs, within = np.divmod(np.array(steps), per_epoch)
        offsets = {epoch: np.random.default_rng([self.seed, epoch]).integers(tokens) for epoch in set(epochs)}
        firsts = np.array([offsets[epoch] for epoch in epochs]) + within * self.length
        return firsts[:, None] + np.arange(columns) * tokens // columns
