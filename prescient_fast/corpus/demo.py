"""The demo's text: the topics of Python's language reference, which every Python ships."""

import re
from collections.abc import Iterator

from prescient_fast.corpus.source import Source, text_source

PASSAGE_WORDS = 150
DEAL = ("train",) * 4 + ("valid",) + ("train",) * 4 + ("test",)
RUN = 8  # words: a paragraph is a repeat if most of its runs of this length came before


def demo_sources() -> dict[str, Source]:
    """Passages are dealt out in turn, so that every split covers every subject."""
    texts = dict.fromkeys(("train", "valid", "test"), "")
    passage = words = 0
    for paragraph in _new_paragraphs():
        texts[DEAL[passage % len(DEAL)]] += " ".join(paragraph) + "\n"
        words += len(paragraph)
        if words >= PASSAGE_WORDS:
            passage, words = passage + 1, 0
    return {split: text_source(f"the demo's {split} text", text) for split, text in texts.items()}


def _new_paragraphs() -> Iterator[list[str]]:
    """Topics quote each other at length, and a passage in two splits would be a leak."""
    from pydoc_data.topics import topics

    seen: set[tuple[str, ...]] = set()
    for topic in topics.values():
        for paragraph in re.split(r"\n\s*\n", topic):
            if re.search(r"\+[-=]{3}|::=", paragraph):  # a table or a grammar, which is not prose
                continue
            words = re.sub(r'(?m)^\s*([-=*~^])\1{2,}\s*$|["*]', "", paragraph).split()  # without markup
            runs = {tuple(words[start : start + RUN]) for start in range(max(len(words) - RUN, 0) + 1)}
            if words and 2 * len(runs & seen) < len(runs):
                yield words
            seen |= runs
