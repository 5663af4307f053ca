"""Planning to read sequences so that what they begin with in common is read once.

A sequence forks from the one before it at their first difference, and is read only from there on. The plan
is a series of windows, each of which is one call to the model.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prescient_fast.analysis.tokens import places, ranges


class Window(NamedTuple):
    start: int  # the first step
    stop: int
    live: np.ndarray  # the sequences that it reads
    sources: np.ndarray  # where each one's state lies among those of the window before


class PrefixTree:
    """`symbols`, (tokens, parts), are sequences of `lengths`, end to end. Sorted ones share the most."""

    def __init__(self, symbols: np.ndarray, lengths: np.ndarray, least_saving: int = 0) -> None:
        self.lengths, self.starts = lengths, lengths.cumsum() - lengths
        tokens, place = np.arange(len(symbols)), places(lengths)
        length_before = np.append(0, lengths[:-1]).repeat(lengths)
        above = tokens - length_before  # the same place in the sequence before
        same = (place < length_before) & (symbols == symbols[above]).all(1)
        self.forks = np.minimum.reduceat(np.where(same, lengths.repeat(lengths), place), self.starts)
        # For each token, the one that is read in its place: itself, if it comes after its sequence's fork.
        self.owners = np.where(place < self.forks.repeat(lengths), above, tokens)
        while not np.array_equal(further := self.owners[self.owners], self.owners):
            self.owners = further
        unfinished = self.forks < lengths  # the others are wholly another's prefix, and are never read
        self.forks[unfinished] = _worthwhile(self.forks[unfinished], least_saving)
        last_shared = self.owners[self.starts + np.maximum(self.forks - 1, 0)]
        self.parents = np.searchsorted(self.starts, last_shared, "right") - 1

    def windows(self, slots: int, free_padding: int) -> Iterator[Window]:
        """None has more than about `slots` steps × sequences, of which `free_padding` are padding."""
        start, where = 0, np.zeros_like(self.lengths)  # the first window's one source is the starting state
        pending = np.flatnonzero(self.forks < self.lengths)
        while len(pending := pending[self.lengths[pending] > start]):
            forks = self.forks[pending]
            live = pending[forks <= start]
            ends = np.sort(self.lengths[live])
            padding = np.arange(1, len(live) + 1) * ends - ends.cumsum()  # of a window that stops at each end
            stop = min(int(ends[padding <= free_padding][-1]), start + max(slots // len(live), 1))
            stop = int(forks[forks > start].min(initial=stop))
            yield Window(
                start, stop, live, where[np.where(self.forks[live] == start, self.parents[live], live)]
            )
            start, where[live] = stop, np.arange(len(live))


def _worthwhile(forks: np.ndarray, least_saving: int) -> np.ndarray:
    """Each fork ends a window. One that spares too few tokens moves back to the last that spares enough."""
    depths, which, counts = np.unique(forks, return_inverse=True, return_counts=True)
    kept = [0]
    for depth, sequences in zip(depths.tolist(), counts[::-1].cumsum()[::-1].tolist(), strict=True):
        kept.append(depth if sequences * (depth - kept[-1]) >= least_saving else kept[-1])
    return np.array(kept[1:])[which]


def sort_sequences(symbols: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The different sequences, sorted: their tokens, their lengths, and each old token's new place."""
    data, size = symbols.tobytes(), symbols[0].nbytes
    ends = lengths.cumsum()
    keys = [
        data[start * size : end * size]
        for start, end in zip((ends - lengths).tolist(), ends.tolist(), strict=True)
    ]
    examples = {key: index for index, key in enumerate(keys)}
    ranks = {key: rank for rank, key in enumerate(sorted(examples))}
    chosen = np.array([examples[key] for key in ranks])
    kept = lengths[chosen]
    new_starts = (kept.cumsum() - kept)[[ranks[key] for key in keys]]
    return ranges((ends - lengths)[chosen], kept), kept, ranges(new_starts, lengths)
