"""Users' sentences as arrays of tokens, a block at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, repeat

import numpy as np

from prescient_fast.analysis.stimuli import Stimuli
from prescient_fast.analysis.tables import Columns
from prescient_fast.corpus.tokenizer import EOS, Token
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError

BLOCK_WORDS = 1 << 17
REMEMBERED_WORDS = 1 << 16


def places(lengths: np.ndarray) -> np.ndarray:
    """For sequences of `lengths`, end to end: each item's place in its own, from 0."""
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return starts.repeat(lengths) + places(lengths)


@dataclass
class Tokens:
    """Sentences, end to end. A word is what stands between spaces: one token or more."""

    vocabulary: Vocabulary
    ids: np.ndarray
    typed: np.ndarray  # each token as the user wrote it
    words: list[str]
    word_sizes: np.ndarray  # in tokens
    sentence_sizes: np.ndarray  # in words
    first: int = 0  # the number of sentences in the blocks before
    is_last: bool = True

    @cached_property
    def word_of_token(self) -> np.ndarray:
        return np.arange(len(self.words)).repeat(self.word_sizes)

    @cached_property
    def sentence_of_word(self) -> np.ndarray:
        return np.arange(len(self.sentence_sizes)).repeat(self.sentence_sizes)

    @cached_property
    def sentence_of_token(self) -> np.ndarray:
        return self.sentence_of_word.repeat(self.word_sizes)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Of the sentences, in tokens."""
        return np.bincount(self.sentence_of_token, minlength=len(self.sentence_sizes))

    @cached_property
    def is_word(self) -> np.ndarray:
        """For each of `words`: all are, but for the `<eos>` that ends a sentence."""
        return places(self.sentence_sizes) + 1 < self.sentence_sizes.repeat(self.sentence_sizes)

    @cached_property
    def unknown(self) -> np.ndarray:
        return (self.ids == self.vocabulary.unk).astype(np.int64)

    def sequences(self, continuous: bool) -> np.ndarray:
        """The lengths of what is read without a break."""
        return np.array([len(self.ids)]) if continuous else self.lengths[self.lengths > 0]

    def columns(self, **after_token: np.ndarray) -> Columns:
        return {
            "sentence_id": self.sentence_of_token + self.first + 1,
            "token_id": places(self.lengths) + 1,
            "token": self.vocabulary.decode(self.ids.tolist()),
            **after_token,
            "word": self.typed.tolist(),
            "word_id": places(self.sentence_sizes).repeat(self.word_sizes) + 1,
            "unknown": self.unknown,
        }


class Splitter:
    """Splits text as the vocabulary's corpus was split, or with `tokenize="spaces"` at white space alone."""

    def __init__(self, vocabulary: Vocabulary, tokenize: str = "auto") -> None:
        if tokenize not in ("auto", "spaces"):
            raise UserError(f"--tokenize must be auto or spaces, not {tokenize!r}")
        own = vocabulary.tokenizer
        self.vocabulary, self.tokenizer = (
            vocabulary,
            own if tokenize == "auto" else replace(own, mode="spaces"),
        )
        self._remembered = lru_cache(REMEMBERED_WORDS)(self._pieces)

    def blocks(self, stimuli: Stimuli) -> Iterator[Tokens]:
        """Every sentence ends in `<eos>`, and an empty one has no tokens unless the text is continuous."""
        words: list[str] = []
        sizes: list[int] = []
        first = 0
        for sentence in stimuli.sentences:
            if stimuli.continuous or sentence.strip():
                if len(words) >= BLOCK_WORDS and not stimuli.whole:
                    yield replace(self._tokens(words, sizes), first=first, is_last=False)
                    words, sizes, first = [], [], first + len(sizes)
                own = sentence.rstrip().removesuffix(EOS).split()  # some corpora spell it out
                words += own
                words.append(EOS)
                sizes.append(len(own) + 1)
            else:
                sizes.append(0)
        if not words:
            raise UserError("the text is empty")
        yield replace(self._tokens(words, sizes), first=first)

    def unfinished(self, texts: Iterable[str]) -> Tokens:
        """Texts that may go on, with an `<eos>` only for a line break."""
        split = [text.replace("\n", f" {EOS} ").split() for text in texts]
        return self._tokens(list(chain.from_iterable(split)), list(map(len, split)))

    def _tokens(self, words: list[str], sentence_sizes: list[int]) -> Tokens:
        """Each different word is looked up once, and split if it must be."""
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        kinds = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))
        distinct = np.array(list(numbers), object)
        known = np.fromiter(map(self.vocabulary.ids.get, numbers, repeat(-1)), np.int64, len(numbers))
        if self.tokenizer.mode == "prose":  # it may split even a known word
            known[[not (word.isascii() and word.isalnum()) for word in numbers]] = -1
        others = np.flatnonzero(known < 0)
        split = [
            self._remembered(word) if len(word) < 32 else self._pieces(word) for word in distinct[others]
        ]
        pieces, starts, sizes = list(chain.from_iterable(split)), np.arange(len(known)), np.ones_like(known)
        sizes[others] = list(map(len, split))
        starts[others] = len(known) + sizes[others].cumsum() - sizes[others]
        ids = np.append(known, np.array(self.vocabulary.encode(piece.text for piece in pieces), np.int64))
        typed = np.append(distinct, np.array([piece.typed for piece in pieces], object))
        at = ranges(starts[kinds], sizes[kinds])
        return Tokens(self.vocabulary, ids[at], typed[at], words, sizes[kinds], np.array(sentence_sizes))

    def _pieces(self, word: str) -> list[Token]:
        return self.tokenizer.tokens(word, self.vocabulary.ids)
