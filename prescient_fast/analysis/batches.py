"""Users' lines as batches of tokens, of bounded size whatever the text's length."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from prescient_fast.analysis.tables import Columns
from prescient_fast.corpus.text import read_lines
from prescient_fast.corpus.tokenizer import EOS, Tokenizer
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError

Text = Path | str | Iterable[str]  # a file, the text itself, or its lines
Pieces = list[tuple[int, str]]  # a word's tokens: each one's id, and its text as typed

BATCH_SIZE = 1024  # lines
REMEMBERED_WORDS = 1 << 17
TELLING_CHARACTERS = 1 << 16  # enough of a line to see whether it is already tokenised


@dataclass
class Batch:
    """Sequences of tokens, end to end. A word is what stands between spaces: one token or more."""

    continues: bool  # its first sequence goes on from the last of the batch before
    lengths: list[int] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    typed: list[str] = field(default_factory=list)
    word_sizes: list[int] = field(default_factory=list)  # in tokens
    # For each line, or part of one: its tokens, its number, and what turns an index here into an id in it.
    runs: list[tuple[int, int, int, int]] = field(default_factory=list)

    def add(self, words: list[Pieces], sentence: int, first_token: int, first_word: int, joined: bool) -> int:
        """Append `words` as a new sequence or `joined` to the last, and return their number of tokens."""
        ids, typed = zip(*chain.from_iterable(words), strict=True)
        count = len(ids)
        if joined and self.lengths:
            self.lengths[-1] += count
        else:
            self.lengths.append(count)
        self.runs.append((count, sentence, first_token - len(self.ids), first_word - len(self.word_sizes)))
        self.ids += ids
        self.typed += typed
        self.word_sizes += map(len, words)
        return count

    def columns(self, vocabulary: Vocabulary, **after_token: np.ndarray) -> Columns:
        runs, sizes = np.array(self.runs), np.array(self.word_sizes)
        sentence, token_offset, word_offset = runs[:, 1:].T.repeat(runs[:, 0], 1)
        return {
            "sentence_id": sentence,
            "token_id": token_offset + np.arange(len(self.ids)),
            "token": vocabulary.decode(self.ids),
            **after_token,
            "word": self.typed,
            "word_id": word_offset + np.arange(len(sizes)).repeat(sizes),
            "unknown": (np.array(self.ids) == vocabulary.unk).astype(np.int64),
        }


def lines_of(text: Text) -> Iterable[str]:
    if isinstance(text, Path):
        return read_lines(text)
    if not isinstance(text, str):
        return text
    if os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a long sentence)
        raise UserError(
            f"{text!r} names a file: pass Path({text!r}) to read it, or [{text!r}] to use the name"
        )
    return text.removesuffix("\n").split("\n")


def prompt_tokens(vocabulary: Vocabulary, prompt: str) -> tuple[list[int], list[str]]:
    """The ids of an unfinished text, after a first `<eos>`, and each one's text as typed."""
    tokens = vocabulary.tokenize(EOS + " " + prompt.replace("\n", f" {EOS} "))
    return vocabulary.encode(token.text for token in tokens), [token.typed for token in tokens]


def batches(
    lines: Iterable[str], vocabulary: Vocabulary, continuous: bool, max_lines: int, max_tokens: int
) -> Iterator[Batch]:
    """Every line ends in `<eos>`. Empty lines count only in a continuous text, as they do in training."""
    if max_lines < 1:
        raise UserError(f"the batch size must be 1 or more, not {max_lines}")
    tokenizer, batch, sentence = vocabulary.tokenizer, Batch(continues=False), 0
    as_is = _splitter(replace(tokenizer, mode="spaces"), vocabulary)
    as_prose = _splitter(tokenizer, vocabulary)
    for sentence, line in enumerate(lines if continuous else filter(str.strip, lines), 1):
        pieces_of = as_is if tokenizer.takes_as_is(line[:TELLING_CHARACTERS]) else as_prose
        token = word = 1
        for words in _words(line, max_tokens):
            joined = continuous or word > 1
            if len(batch.ids) >= max_tokens or (len(batch.lengths) == max_lines and not joined):
                yield batch
                batch = Batch(continues=joined)
            token += batch.add(list(map(pieces_of, words)), sentence, token, word, joined)
            word += len(words)
    if sentence == 0:
        raise UserError("the text is empty")
    yield batch


def _words(line: str, characters: int) -> Iterator[list[str]]:
    """The line's words and its `<eos>`, about so many `characters` at a time."""
    line = line.rstrip().removesuffix(EOS) + " " + EOS  # some corpora spell it out
    if len(line) <= characters:
        yield line.split()
    else:
        yield from (part[0].split() for part in re.finditer(rf"\S.{{0,{characters}}}\S*", line, re.DOTALL))


def _splitter(tokenizer: Tokenizer, vocabulary: Vocabulary) -> Callable[[str], Pieces]:
    def pieces_of(word: str) -> Pieces:
        texts, typed = zip(*tokenizer.tokens(word, vocabulary.ids), strict=True)
        return list(zip(vocabulary.encode(texts), typed, strict=True))

    remembered = lru_cache(REMEMBERED_WORDS)(pieces_of)
    return lambda word: (
        remembered(word) if len(word) < 32 else pieces_of(word)
    )  # longer ones seldom come again
