"""Finding a text's articles: the units that are held back whole, and that intervals are computed over."""

from itertools import pairwise

import numpy as np

from prescient_fast.corpus.token_file import STRIDE, Span, TokenFile

FEWEST_TITLES = 20
LONGEST_TITLE = 64  # tokens
PASSAGES = 100


def find_articles(text: TokenFile, span: Span) -> list[Span]:
    """Articles under WikiText's titles (` = Title = `), or else passages of about equal length."""
    start, stop = span
    cuts = _titles(text, span)[1:]
    if len(cuts) + 1 < FEWEST_TITLES:
        passages = min(PASSAGES, max((stop - start) // 100, 10))
        marks = np.linspace(start, stop, passages + 1).astype(int).tolist()
        cuts = [line_start(text, mark, limit) for mark, limit in pairwise(marks[1:])]
    return list(pairwise(sorted({start, *cuts, stop})))


def split_in_three(text: TokenFile) -> dict[str, Span]:
    """About the first 90% for training, then 5% each for validation and test."""
    titles = np.array(_titles(text, (0, text.length)))
    reach, cuts = text.length // 50, []
    for mark in (text.length * 18 // 20, text.length * 19 // 20):
        near = titles[abs(titles - mark) < reach]
        cuts.append(
            int(near[abs(near - mark).argmin()]) if len(near) else line_start(text, mark, mark + reach)
        )
    return {"train": (0, cuts[0]), "valid": (cuts[0], cuts[1]), "test": (cuts[1], text.length)}


def hold_back(articles: list[Span], share: float) -> tuple[list[Span], list[Span]]:
    """The articles kept, and an evenly spread `share` of them held back. No seed changes the choice."""
    count = min(max(round(share * len(articles)), 1), len(articles) - 1)
    held = {(2 * index + 1) * len(articles) // (2 * count) for index in range(count)}
    kept = [article for index, article in enumerate(articles) if index not in held]
    return kept, [articles[index] for index in sorted(held)]


def line_start(text: TokenFile, position: int, limit: int) -> int:
    """The first start of a line after `position` and before `limit`, or else `position`."""
    ends = np.flatnonzero(text.read(position, max(min(limit - 1, position + STRIDE), position)) == 0)
    return position + int(ends[0]) + 1 if len(ends) else position


def _titles(text: TokenFile, span: Span) -> list[int]:
    """Where lines such as ` = Title = ` begin, with a blank line on each side."""
    if "=" not in text.words:
        return []
    equals, titles = text.words.index("="), []
    for first in range(*span, STRIDE):
        before = min(first - span[0], 2)
        tokens = text.read(first - before, min(first + STRIDE + LONGEST_TITLE, span[1]))
        tokens = np.pad(tokens, (2 - before, 2))  # the span's edges count as blank lines
        opens = (tokens[:-3] == 0) & (tokens[1:-2] == 0) & (tokens[2:-1] == equals) & (tokens[3:] != equals)
        for offset in np.flatnonzero(opens[:STRIDE]).tolist():
            line = tokens[offset + 2 : offset + 2 + LONGEST_TITLE].tolist()
            end = line.index(0) if 0 in line else 0
            if end > 2 and line[end - 1 : end + 2] == [equals, 0, 0]:
                titles.append(first + offset)
    return titles
