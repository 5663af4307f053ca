"""The embedding lookup with its dropouts. Noise holds a value for each word, then (batch, width) more."""

import triton
import triton.language as tl

from prescient_fast.kernels.dropout import keep_factors

BAND, COLUMNS = tl.constexpr(16), tl.constexpr(128)
_SCAN, _OCCURRENCES = tl.constexpr(256), tl.constexpr(32)


@triton.jit
def _factors(
    Noise: tl.tensor, words: tl.tensor, rows: tl.tensor, columns: tl.tensor, inside: tl.tensor,
    batch: tl.tensor, vocabulary: tl.tensor, width: tl.tensor, word_p: tl.tensor, input_p: tl.tensor,
) -> tl.tensor:  # fmt: skip
    of_input = keep_factors(Noise + vocabulary + rows % batch * width + columns, inside, input_p)
    return keep_factors(Noise + words, (words >= 0) & (words < vocabulary), word_p) * of_input


@triton.jit(do_not_specialize=["count", "batch", "vocabulary"])
def embedding_kernel(
    Weight: tl.tensor, Tokens: tl.tensor, Noise: tl.tensor, Y: tl.tensor,
    Order: tl.tensor,  # (3, count): the rows sorted by word; for a word's first row, its place and its count
    count: tl.tensor, batch: tl.tensor, vocabulary: tl.tensor, width: tl.tensor,
    word_p: tl.tensor, input_p: tl.tensor,
) -> None:  # fmt: skip
    rows = tl.program_id(0) * BAND + tl.arange(0, BAND)[:, None]
    words = tl.load(Tokens + rows, rows < count, 0)
    tl.device_assert((words >= 0) & (words < vocabulary), "a token is out of bounds")
    for left in range(0, width, COLUMNS):
        columns = left + tl.arange(0, COLUMNS)[None, :]
        inside = (rows < count) & (columns < width)
        x = tl.load(Weight + words * width + columns, inside).to(tl.float32)
        if Noise is not None:
            x *= _factors(Noise, words, rows, columns, inside, batch, vocabulary, width, word_p, input_p)
        tl.store(Y + rows.to(tl.int64) * width + columns, x, inside)

    # A stable sort by counting. It is quadratic, but for so few it beats the launches of a radix sort.
    word = words.to(tl.int32)
    lower, same = tl.zeros((BAND, _SCAN), tl.int32), tl.zeros((BAND, _SCAN), tl.int32)
    for start in range(0, count, _SCAN):
        others = start + tl.arange(0, _SCAN)[None, :]
        other = tl.load(Tokens + others, others < count, vocabulary).to(tl.int32)
        lower += (other < word).to(tl.int32)
        same += tl.where(other == word, tl.where(others < rows, 0x10001, 1), 0)  # earlier ones, and all
    counts = tl.sum(same, 1, keep_dims=True)
    place = tl.sum(lower, 1, keep_dims=True) + (counts >> 16)
    tl.store(Order + place, rows, rows < count)
    tl.store(Order + count + rows, place, rows < count)
    tl.store(Order + 2 * count + rows, tl.where(counts >> 16 == 0, counts, 0), rows < count)


@triton.jit(do_not_specialize=["count", "batch", "vocabulary"])
def embedding_backward_kernel(
    DY: tl.tensor, Tokens: tl.tensor, Noise: tl.tensor, Order: tl.tensor,
    DWeight: tl.tensor,  # zeros
    count: tl.tensor, batch: tl.tensor, vocabulary: tl.tensor, width: tl.tensor,
    word_p: tl.tensor, input_p: tl.tensor,
) -> None:  # fmt: skip
    """The program of a word's first row adds up all of its rows, always in the same order."""
    occurrences = tl.load(Order + 2 * count + tl.program_id(0))
    if occurrences > 0:
        place, word = tl.load(Order + count + tl.program_id(0)), tl.load(Tokens + tl.program_id(0))
        columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        total = tl.zeros((_OCCURRENCES, COLUMNS), tl.float32)
        for start in range(0, occurrences, _OCCURRENCES):
            own = start + tl.arange(0, _OCCURRENCES)[:, None]
            rows = tl.load(Order + place + own, own < occurrences, 0)
            inside = (own < occurrences) & (columns < width)
            dy = tl.load(DY + rows.to(tl.int64) * width + columns, inside, 0.0).to(tl.float32)
            if Noise is not None:
                dy *= _factors(Noise, word, rows, columns, inside, batch, vocabulary, width, word_p, input_p)
            total += dy
        tl.store(DWeight + word * width + columns, tl.sum(total, 0, keep_dims=True), columns < width)
