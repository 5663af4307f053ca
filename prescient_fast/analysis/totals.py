"""The tables that `score` returns: a row for each token, word, input row or sentence."""

import unicodedata
from collections.abc import Callable

import numpy as np

from prescient_fast.analysis.stimuli import Rows
from prescient_fast.analysis.surprisal import Values
from prescient_fast.analysis.tables import Columns, beside
from prescient_fast.analysis.tokens import Tokens, places


def per_token(tokens: Tokens, values: Values, rows: Rows | None) -> Columns:
    later = {name: value for name, value in values.items() if name != "surprisal"}
    return with_cells(tokens.columns(surprisal=values["surprisal"]) | later, tokens, rows)


def with_cells(columns: Columns, tokens: Tokens, rows: Rows | None) -> Columns:
    """A table of tokens, and then the other cells of each one's row."""
    if rows is None:
        return columns
    at = _row_of_words(tokens, rows).repeat(tokens.word_sizes)
    return beside(columns, rows.other_columns(tokens.sentence_of_token, at))


def per_word(tokens: Tokens, values: Values, rows: Rows | None) -> Columns:
    kept = np.flatnonzero(tokens.is_word)
    columns = {
        "sentence_id": tokens.sentence_of_word[kept] + tokens.first + 1,
        "word_id": places(tokens.sentence_sizes)[kept] + 1,
        "word": [tokens.words[index] for index in kept.tolist()],
        **{name: sums[kept] for name, sums in _word_sums(tokens, values).items()},
    }
    if rows is None:
        return columns
    return beside(
        columns, rows.other_columns(tokens.sentence_of_word[kept], _row_of_words(tokens, rows)[kept])
    )


def per_row(tokens: Tokens, values: Values, rows: Rows | None) -> Columns:
    assert rows is not None
    return beside(row_sums(tokens, values, rows), rows.columns, theirs_first=True)


def row_sums(tokens: Tokens, values: Values, rows: Rows) -> Values:
    kept = tokens.is_word
    words = {name: sums[kept] for name, sums in _word_sums(tokens, values).items()}
    return _sums(words, _row_of_words(tokens, rows)[kept], len(rows.texts))


def per_sentence(tokens: Tokens, values: Values, rows: Rows | None) -> Columns:
    sentences, ends = np.arange(len(tokens.sentence_sizes)), tokens.sentence_sizes.cumsum().tolist()
    spans = zip([0, *ends], ends, strict=False)
    columns = {
        "sentence_id": sentences + tokens.first + 1,
        "sentence": [" ".join(tokens.words[start:end][:-1]) for start, end in spans],
        **sentence_sums(tokens, values),
    }
    return columns if rows is None else beside(columns, rows.other_columns(sentences))


def sentence_sums(tokens: Tokens, values: Values) -> Values:
    """With each `<eos>`, without which a sentence's surprisal would be that of a mere beginning."""
    return _sums(_with_counts(tokens, values), tokens.sentence_of_token, len(tokens.sentence_sizes))


TABLES: dict[str, Callable[[Tokens, Values, Rows | None], Columns]] = {
    "token": per_token,
    "word": per_word,
    "row": per_row,
    "sentence": per_sentence,
}


def _word_sums(tokens: Tokens, values: Values) -> Values:
    values = _with_counts(tokens, values)
    if tokens.vocabulary.counts is not None:
        counts = np.array(tokens.vocabulary.counts) + 1.0  # a word may be known from held-back text alone
        frequencies = np.log2(counts / counts.sum())[tokens.ids]
        values["log_frequency"] = np.where(tokens.unknown, np.nan, frequencies)  # `<unk>` itself is common
    lengths = np.array([len(unicodedata.normalize("NFC", word)) for word in tokens.words])
    return _sums(values, tokens.word_of_token, len(tokens.words)) | {"length": lengths}


def _with_counts(tokens: Tokens, values: Values) -> Values:
    counts = {"tokens": np.ones_like(tokens.ids), "unknown": tokens.unknown}
    return {"surprisal": values["surprisal"], **counts, **values}


def _sums(values: Values, groups: np.ndarray, count: int) -> Values:
    """A sum with a missing part is missing, and an empty one is 0."""
    return {name: np.bincount(groups, parts, count).astype(parts.dtype) for name, parts in values.items()}


def _row_of_words(tokens: Tokens, rows: Rows) -> np.ndarray:
    return rows.row_of_words(tokens.sentence_of_word, places(tokens.sentence_sizes))
