"""A model's words, and the file that holds them."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from prescient_fast.corpus.text import read_lines
from prescient_fast.corpus.tokenizer import EOS, UNK, Token, Tokenizer
from prescient_fast.errors import UserError
from prescient_fast.files import write_text


class Vocabulary:
    """Words in the order of their ids. The default tokenizer follows the conventions that they show."""

    def __init__(
        self, words: Iterable[str], tokenizer: Tokenizer | None = None, counts: list[int] | None = None
    ) -> None:
        self.words = list(words)
        self.counts = counts  # of each word in the model's training text, where that is known
        self.ids = {word: index for index, word in enumerate(self.words)}
        if len(self.ids) < len(self.words):
            raise UserError(f"the vocabulary repeats {Counter(self.words).most_common(1)[0][0]!r}")
        if EOS not in self.ids:
            raise UserError(f"the vocabulary has no {EOS}")
        self.tokenizer = tokenizer or Tokenizer.for_words(self.ids)
        self.eos = self.ids[EOS]
        self.unk = self.ids.get(UNK)

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        return word in self.ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.words, self.tokenizer) == (
            other.words,
            other.tokenizer,
        )

    def tokenize(self, line: str) -> list[Token]:
        """Split typed text as this vocabulary's corpus was split. No `<eos>` is added."""
        return self.tokenizer.tokens(line, self.ids)

    def encode(self, words: Iterable[str]) -> list[int]:
        """The ids of `words`. Unknown ones become `<unk>`, or an error where there is none."""
        if self.unk is not None:
            return [self.ids.get(word, self.unk) for word in words]
        try:
            return [self.ids[word] for word in words]
        except KeyError as error:
            raise UserError(f"{error} is not in the model's vocabulary, which has no {UNK}") from None

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[index] for index in ids]


def write_words(path: Path, words: Iterable[str]) -> None:
    """One word a line. A word that a plain line could not hold is written as a JSON string."""
    lines = (
        word if word.isprintable() and word.split() == [word] and not _quoted(word) else json.dumps(word)
        for word in words
    )
    write_text(path, "".join(line + "\n" for line in lines))


def read_words(path: Path) -> list[str]:
    try:
        return [json.loads(line) if _quoted(line) else line for line in read_lines(path) if line]
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is damaged: {error.doc[:40]!r} is not a JSON string") from error


def _quoted(line: str) -> bool:
    return len(line) > 1 and line[0] == line[-1] == '"'
