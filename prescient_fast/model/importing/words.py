"""A checkpoint's vocabulary."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from prescient_fast.corpus.text import read_blocks, read_lines
from prescient_fast.corpus.tokenizer import EOS
from prescient_fast.errors import UserError

SPLITS = ("train.txt", "valid.txt", "test.txt")


def read_vocabulary(path: Path, encoding: str) -> tuple[list[str], Counter[str]]:
    """The words in the order of their ids, and their counts if there is training text."""
    listed = path / "vocab.txt" if path.is_dir() else path  # colorlessgreenRNNs keeps it beside the corpus
    is_listed = not path.is_dir() or listed.is_file()
    train, *others = (path / split for split in SPLITS)
    counts = Counter(corpus_words(train, encoding) if train.is_file() or not is_listed else ())
    if not is_listed:  # in order of first appearance, as word_language_model and awd-lstm-lm number them
        return list(dict.fromkeys(chain(counts, *(corpus_words(file, encoding) for file in others)))), counts
    if listed.suffix.lower() == ".json":
        return _json_words(listed, encoding), counts
    return [word for line in read_lines(listed, encoding) for word in line.split()], counts


def corpus_words(path: Path, encoding: str) -> Iterator[str]:
    lines = map(str.split, read_lines(path, encoding))
    return chain.from_iterable(words if words[-1:] == [EOS] else [*words, EOS] for words in lines)


def _json_words(path: Path, encoding: str) -> list[str]:
    try:
        words = json.loads("".join(read_blocks(path, encoding)))
        if isinstance(words, dict):
            by_id = {index: word for word, index in words.items()}
            words = [by_id[index] for index in range(len(words))]
        if isinstance(words, list) and all(isinstance(word, str) for word in words):
            return words
    except (json.JSONDecodeError, RecursionError, KeyError, TypeError):
        pass
    raise UserError(f"{path} must hold a list of words, or a map from each word to its id, counted from 0")
