"""Example tables: likeliest words after the poster's contexts, and where the future module matters most."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.precision import strict_fp32
from prescient_fast.study.results import Example, Guess

POSTER_CONTEXTS = {  # by line of WikiText-2's validation split, from 1
    4: ("It is closely",),
    8: ("weighing up", "weighing up to"),
    9: ("is armed",),
    63: ("first time on",),
    3217: ("were James", "James Storm", "Storm ,", ", Matt"),
}
CHANGED_EACH_WAY = 3  # contexts where the future module helps most, and as many where it hurts most
TOKENS_READ, TOKENS_SHOWN = 200, 16


def find_examples(models: Mapping[str, LanguageModel], gains: Tensor, corpus: Corpus) -> list[Example]:
    changed = [at for way in (gains, -gains) for at in way[:-1].topk(CHANGED_EACH_WAY).indices.tolist()]
    poster = poster_positions(corpus) if corpus.is_wikitext_2 else []
    return [
        *(_example("poster", position, models, corpus) for position in poster),
        *(_example("changed", position, models, corpus) for position in changed),
    ]


def poster_positions(corpus: Corpus) -> list[int]:
    """Just after each of the poster's contexts, which follow one another in their lines."""
    ends, positions = np.flatnonzero(corpus.valid == corpus.vocabulary.eos), []
    for line, phrases in POSTER_CONTEXTS.items():
        start = int(ends[line - 2]) + 1
        words, after = corpus.vocabulary.decode(corpus.valid[start : ends[line - 1]]), 0
        for phrase in map(str.split, phrases):
            stops = range(max(after + 1, len(phrase)), len(words) + 1)
            if after := next((stop for stop in stops if words[stop - len(phrase) : stop] == phrase), 0):
                positions.append(start + after)
    return positions


@torch.no_grad()
def _example(
    reason: Literal["poster", "changed"], position: int, models: Mapping[str, LanguageModel], corpus: Corpus
) -> Example:
    vocabulary, base = corpus.vocabulary, models["base"]
    context = [vocabulary.eos, *corpus.valid[max(0, position - TOKENS_READ) : position].tolist()][
        -TOKENS_READ:
    ]
    tokens = torch.tensor(context, device=base.embedding.device)[:, None]
    with strict_fp32():
        readings = {name: models[name](tokens) for name in ("base", "A", "B")}
    return Example(
        reason=reason,
        context=vocabulary.decode(context[-TOKENS_SHOWN:]),
        actual=vocabulary.decode(corpus.valid[position : position + 2]),
        next_word={
            name: _top(5, r.features, models[name].output_bias, models[name]) for name, r in readings.items()
        },
        future=_top(10, readings["base"].futures[0], base.futures[0].bias, base),
    )


def _top(count: int, vectors: Tensor, bias: Tensor | None, model: LanguageModel) -> list[Guess]:
    chances, words = (
        F.linear(vectors[-1, 0], model.output_weight, bias).softmax(0).topk(min(count, len(model.vocabulary)))
    )
    pairs = zip(model.vocabulary.decode(words.tolist()), chances.tolist(), strict=True)
    return [Guess(word=word, probability=chance) for word, chance in pairs]
