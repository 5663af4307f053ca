"""How much of one split is also in another, in linear time and bounded memory.

Splits are compared by runs of words, which survive new line breaks and scattered edits, and by whole lines,
which survive a shuffle. An even sample of the one is looked for in all of the other.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from prescient_fast.corpus.token_file import Part
from prescient_fast.errors import UserError

# Each split, and those that must not hold it: what is trained on, or what models are chosen by.
KEPT_APART = {
    "test": ("train", "future", "valid"),
    "valid": ("train", "future", "test"),
    "future": ("train",),
}
RUN_BITS = 120  # too much information to come twice by chance: about 12 words of English
SHORTEST_RUN, LONGEST_RUN = 8, 64
SAMPLE = 1 << 15  # positions of each split
CHUNK = 1 << 16  # tokens hashed at once
FILTER_BITS = 22
BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
WORTH_A_CAVEAT = 0.05


class Overlap(NamedTuple):
    split: str
    other: str
    share: float  # of `split`, that is also in `other`

    def __str__(self) -> str:
        return f"{self.share:.0%} of the {self.split} text is also in the {self.other} text"


def check_overlap(parts: Mapping[str, Part], limit: float) -> list[str]:
    """Refuse splits that share more than `limit`, and return a caveat for any that share less, but much."""
    overlaps = sorted(find_overlaps(parts), key=lambda overlap: -overlap.share)
    if (worst := overlaps[0]).share > limit:
        files = " and ".join(dict.fromkeys(parts[name].text.name for name in (worst.split, worst.other)))
        raise UserError(
            f"{worst} ({files}), so the results would be too good: remove the repeated text, "
            "or if it is meant, pass --set corpus.max_overlap=1"
        )
    return [f"{overlap}." for overlap in overlaps if overlap.share > WORTH_A_CAVEAT]


def find_overlaps(parts: Mapping[str, Part]) -> Iterator[Overlap]:
    run = _run_length(parts["train"])
    samples = {name: _sample(parts[name], run) for name in KEPT_APART}
    wanted = np.unique(np.concatenate([[np.uint64(0)], *(sample.ravel() for sample in samples.values())]))
    for other, part in parts.items():
        found = _found(wanted, part, run)
        for name, sample in samples.items():
            if other in KEPT_APART[name]:
                text = parts[name].text
                is_copy = text is not part.text and text.sha256 == part.text.sha256  # however short it is
                share = np.isin(sample, found).sum(1).max() / max(sample.shape[1], 1)
                yield Overlap(name, other, 1.0 if is_copy else float(share))


def _run_length(train: Part) -> int:
    """Text of few words, such as letters or a made-up language, repeats longer runs by chance."""
    counts = train.text.counts(train.articles)
    chances = counts[counts > 0] / counts.sum()
    entropy = -float(chances @ np.log2(chances))
    return max(math.ceil(RUN_BITS / max(entropy, RUN_BITS / LONGEST_RUN)), SHORTEST_RUN)


def _sample(part: Part, run: int) -> np.ndarray:
    """(2, places): the hashes of the run that starts at each place, and of its line."""
    step = math.ceil(sum(stop - start for start, stop in part.articles) / SAMPLE)
    chunks = ((runs, np.repeat(lines, lengths)) for runs, lines, lengths in _hashes(part, run))
    return np.concatenate([np.stack([runs[::step], lines[::step]]) for runs, lines in chunks], 1)


def _found(wanted: np.ndarray, part: Part, run: int) -> np.ndarray:
    """Those of the sorted `wanted` that are in `part`."""
    shift = np.uint64(64 - FILTER_BITS)
    likely, found = np.zeros(1 << FILTER_BITS, bool), np.zeros(len(wanted), bool)
    likely[wanted >> shift] = True
    for runs, lines, _ in _hashes(part, run):
        hashes = np.concatenate([runs, lines])
        candidates = np.sort(hashes[likely.take((hashes >> shift).view(np.int64))])
        places = np.searchsorted(wanted, candidates).clip(max=len(wanted) - 1)
        found[places[wanted[places] == candidates]] = True
    return wanted[found & (wanted != 0)]


def _hashes(part: Part, run: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The hash of the run from each word, and each line's hash and length. What is too short has 0."""
    powers, inverses = _powers()
    for tokens in part.text.strides(part.joined_spans(), CHUNK):
        words = part.text.word_hashes.take(tokens)
        counted = (words != 0) & (tokens != 0)
        words = words[counted]
        # With these sums, the polynomial hash of any span is one difference and one product.
        sums = np.pad(np.cumsum(words * powers[: len(words)]), (1, 0))
        runs = sums[run:] - sums[:-run]
        runs = np.pad(runs * inverses[: len(runs)], (0, len(words) - len(runs)))
        edges = np.concatenate([[0], np.cumsum(counted)[tokens == 0], [len(words)]])
        lengths = np.diff(edges)
        yield runs, np.diff(sums[edges]) * inverses[edges[:-1]] * (2 * lengths >= run), lengths


@cache
def _powers() -> tuple[np.ndarray, ...]:
    return tuple(np.cumprod(np.full(CHUNK + 1, base, np.uint64)) for base in (BASE, pow(BASE, -1, 2**64)))
