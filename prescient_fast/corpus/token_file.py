"""A text as token ids on disk, numbered before there is a vocabulary. Memory grows with its words alone."""

import hashlib
import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from prescient_fast.corpus.source import MAX_SIZE, Source, too_large
from prescient_fast.corpus.tokenizer import EOS
from prescient_fast.errors import UserError

Span = tuple[int, int]  # start and stop, in tokens
MAX_DISTINCT = 5_000_000
MAX_CHUNK = 1_000_000  # characters without white space
REMEMBERED_CHUNKS = 1_000_000
WRITTEN_EOS = re.compile(rf"{EOS}[ \t]*\n")  # some corpora end their lines in it already
PUNCTUATION = ".,;:!?'\"-@\u2018\u2019\u201c\u201d"
STRIDE = 1 << 21  # tokens in memory at once


class TokenFile:
    """`words` are in order of first appearance, after `<eos>`, which is 0."""

    def __init__(self, source: Source, split: Callable[[str], list[str]], path: Path) -> None:
        self.path, self.name = path, source.name
        ids = defaultdict(count(1).__next__, {EOS: 0})
        packed = _Packed(lambda chunk: array("i", [ids[word] for word in split(chunk)]).tobytes())
        digest = hashlib.sha256()
        with path.open("wb") as file:
            for block in _whole_chunks(source):
                digest.update(block.encode())
                chunks = WRITTEN_EOS.sub("\n", block).replace("\n", f" {EOS} ").split()
                file.write(b"".join(map(packed.__getitem__, chunks)))
                if len(ids) > MAX_DISTINCT:
                    raise UserError(f"{source.name} is past the limit of {MAX_DISTINCT:,} different words")
            self.length = file.tell() // 4
        self.words, self.sha256 = list(ids), digest.hexdigest()
        if len(self.words) == 1:
            raise UserError(f"{source.name} is empty")
        if source.expected_tokens not in (None, self.length):
            raise UserError(f"{source.name} has {self.length:,} tokens, not {source.expected_tokens:,}")

    @cached_property
    def word_hashes(self) -> np.ndarray:
        """By id. They are the same in every text, whatever a word's case, and 0 for punctuation."""
        folded = (word.strip(PUNCTUATION).casefold().encode(errors="replace") for word in self.words)
        return np.fromiter(map(zlib.crc32, folded), np.uint32, len(self.words))

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.fromfile(self.path, np.int32, stop - start, offset=4 * start)

    def strides(self, spans: Iterable[Span], size: int = STRIDE) -> Iterator[np.ndarray]:
        for start, stop in spans:
            for first in range(start, stop, size):
                yield self.read(first, min(first + size, stop))

    def counts(self, spans: Iterable[Span]) -> np.ndarray:
        counts = np.zeros(len(self.words), np.int64)
        for tokens in self.strides(spans):
            np.add.at(counts, tokens, 1)
        return counts


class Part(NamedTuple):
    """A split: some or all of a text's articles."""

    text: TokenFile
    articles: list[Span]

    def joined_spans(self) -> list[Span]:
        starts, stops = (set(ends) for ends in zip(*self.articles, strict=True))
        return list(zip(sorted(starts - stops), sorted(stops - starts), strict=True))


class _Packed(dict[str, bytes]):
    """The ids of each run of characters between spaces, so that most runs cost one look-up."""

    def __init__(self, pack: Callable[[str], bytes]) -> None:
        self.pack = pack

    def __missing__(self, chunk: str) -> bytes:
        if len(self) >= REMEMBERED_CHUNKS:
            self.clear()
        packed = self.pack(chunk)
        if len(chunk) < 32:  # longer ones seldom come again
            self[chunk] = packed
        return packed


def _whole_chunks(source: Source) -> Iterator[str]:
    """The source's blocks, cut at a line's end or before their last word."""
    rest, size = "", 0
    for block in source.blocks():
        size += len(block)
        if size > MAX_SIZE:
            raise too_large(source.name)
        text = rest + block
        cut = len(text) if text.endswith("\n") or not text.strip() else text.rfind(text.rsplit(None, 1)[-1])
        yield text[:cut]
        if len(rest := text[cut:]) > MAX_CHUNK:
            raise UserError(f"{source.name} runs for over {MAX_CHUNK:,} characters without a space")
    yield rest
