"""Splitting a line of text into tokens."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

EOS, UNK = "<eos>", "<unk>"

# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han. Each character is a token.
HAN_AND_KANA = "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff" + HAN_AND_KANA
STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
ENDINGS = {
    "apostrophe": re.compile(r"(?<=.)(?=')"),
    "penn": re.compile(r"(?<=.)(?=(?:n't|'(?:s|m|d|re|ve|ll))$)", re.IGNORECASE),
}
JOINER = re.compile(r"(-|(?<=\d)[.,](?=\d))")
# Tokenised corpora keep these whole, so they are one word even where unknown: "U.K.", "Salon.com", ".255".
DOTTED = re.compile(r"(?:[A-Za-z]{1,2}\.){2,}|[A-Za-z]+(?:\.[a-z\d]+)+|\.\d+")
LONGEST_MERGE = 8  # pieces in a known word such as "U.S.A."


class Token(NamedTuple):
    text: str  # as the vocabulary spells it
    typed: str  # as the user did


@dataclass(frozen=True)
class Tokenizer:
    """How text becomes tokens. It is saved with a model, so that new text is split as its corpus was.

    `mode` is "prose" to split punctuation from words, "spaces" to split at white space alone, or
    "tokenised" for a corpus that came already split: its words stay as they are, and all else is read
    as prose. In every mode, what lies between two spaces is split without regard to the rest of its line.
    """

    mode: Literal["prose", "spaces", "tokenised"] = "prose"
    lowercase: bool = False
    contractions: Literal["whole", "apostrophe", "penn"] = "whole"  # don't, don 't, do n't
    joiners: bool = False  # WikiText's "well @-@ known", "1 @,@ 000" and "3 @.@ 5"

    def __post_init__(self) -> None:
        if self.mode not in ("prose", "spaces", "tokenised") or self.contractions not in ("whole", *ENDINGS):
            raise ValueError(f"there is no {self}")

    @classmethod
    def for_words(cls, words: Collection[str]) -> "Tokenizer":
        """The conventions of an already tokenised corpus, as its vocabulary shows them."""
        capitalised = any(word != word.lower() for word in words if word != "N" and word[:1] != "<")
        return cls(
            "tokenised",
            lowercase=not capitalised,
            contractions="penn" if "n't" in words else "apostrophe" if "'s" in words else "whole",
            joiners="@-@" in words,
        )

    def split(self, line: str, known: Container[str] = ()) -> list[str]:
        return [token.text for token in self.tokens(line, known)]

    def tokens(self, line: str, known: Container[str] = ()) -> list[Token]:
        """The tokens of `line`, without `<eos>`. `known` is the vocabulary, whose words stay whole."""
        if self.mode == "prose":  # its corpus was split before there was a vocabulary
            known = ()
        tokens = []
        for chunk in line.split():
            if chunk in known:
                tokens.append(Token(chunk, chunk))
            elif self.mode == "spaces" or (chunk.isascii() and chunk.isalnum()) or self._fold(chunk) in known:
                tokens.append(Token(self._fold(chunk), chunk))
            else:
                tokens += self._merge_known(list(self._pieces(chunk)), known)
        return tokens

    def _fold(self, typed: str) -> str:
        return unicodedata.normalize("NFC", typed.lower() if self.lowercase else typed)

    def _pieces(self, chunk: str) -> Iterator[Token]:
        start = 0
        for match in _piece_pattern().findall(chunk.translate(STRAIGHT_QUOTES)):
            parts = JOINER.split(match) if self.joiners and match[0].isalnum() else [match]
            for index, part in enumerate(parts):
                for piece in (
                    [part] if self.contractions == "whole" else ENDINGS[self.contractions].split(part)
                ):
                    text = f"@{piece}@" if index % 2 else self._fold(piece)
                    yield Token(text, chunk[start : start + len(piece)])
                    start += len(piece)

    def _merge_known(self, pieces: list[Token], known: Container[str]) -> list[Token]:
        """Rejoin the longest runs of pieces that the corpus kept as one word."""
        if not known:
            return pieces
        merged, start = [], 0
        while start < len(pieces):
            token, stop = pieces[start], start + 1
            for end in range(start + 2, min(start + LONGEST_MERGE, len(pieces)) + 1):
                # "B-52" is not WikiText's "B-" and then "52", nor is "3.500" its "3" and ".500".
                if pieces[end - 1].text == "@-@" or pieces[start].text == "@.@":
                    break
                typed = "".join(piece.typed for piece in pieces[start:end])
                if (text := self._fold(typed.translate(STRAIGHT_QUOTES))) in known or DOTTED.fullmatch(typed):
                    token, stop = Token(text, typed), end
            merged.append(token)
            start = stop
        return merged


@cache
def _piece_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and would cut Devanagari or pointed Arabic at every vowel.
    marks = "".join(c for c in map(chr, range(0x300, 0x10000)) if unicodedata.category(c)[0] == "M")
    mark = f"[{marks}\u200c\u200d\U00011000-\U00011fff\U0001f3fb-\U0001f3ff\U000e0100-\U000e01ef]"
    letters = rf"[^\W{UNSPACED}]+(?:{mark}+[^\W{UNSPACED}]*)*"
    word = rf"{letters}(?:(?:['-]|(?<=\d)[.,](?=\d)){letters})*"
    return re.compile(rf"{word}|{UNK}|{EOS}|@[-.,]@|\.{{2,}}|-{{2,}}|.{mark}*")


def looks_like_prose(sample: str) -> bool:
    """Whether punctuation clings to the words, or a script without spaces runs on, in 1 chunk of 100."""
    clinging = (
        rf"[^\s\d.,!?;][,!?;\u060c\u061f\u0964](?=\s)|[^\s.]\.$|[{UNSPACED}][\u3001\u3002\uff01\uff0c\uff1f]"
    )
    signs = len(re.findall(rf"{clinging}|[{UNSPACED}]{{12,}}", sample, re.M))
    signs += len(re.findall(r"[^\s.]{4}\. ", sample))  # longer than most abbreviations
    # Most Chinese and Japanese words have one or two characters, and most clauses have more.
    runs = re.findall(f"[{HAN_AND_KANA}]+", sample)
    if 2 * (clauses := sum(len(run) > 2 for run in runs)) > len(runs):
        signs += clauses
    return 100 * signs > len(sample.split())
