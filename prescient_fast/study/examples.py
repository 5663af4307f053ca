"""Example tables: likeliest words after the poster's contexts, and where the future module matters most."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.results import Example, Guess
from prescient_fast.training.precision import scoring_precision

POSTER_CONTEXTS = {  # by line of WikiText-2's validation split, from 1
    4: ("It is closely",),
    8: ("weighing up", "weighing up to"),
    9: ("is armed",),
    63: ("first time on",),
    3217: ("were James", "James Storm", "Storm ,", ", Matt"),
}
CHANGED_EACH_WAY = 3  # contexts where the future module helps most, and as many where it hurts most
TOKENS_READ, TOKENS_SHOWN = 200, 16


@torch.no_grad()
def find_examples(models: Mapping[str, LanguageModel], gains: Tensor, corpus: Corpus) -> list[Example]:
    """`gains` says for each validation token how much the future module helps."""
    vocabulary, text, base = corpus.vocabulary, corpus.valid, models["base"]
    poster = poster_positions(corpus) if corpus.is_wikitext_2 else []
    positions = poster + distinct_extremes(gains, text)
    contexts = [
        [vocabulary.eos, *text[max(0, at - TOKENS_READ) : at].tolist()][-TOKENS_READ:] for at in positions
    ]
    tokens = pad_sequence([torch.tensor(context) for context in contexts]).to(base.embedding.device)
    ends = [len(context) - 1 for context in contexts], list(range(len(contexts)))
    with scoring_precision(tokens.device):
        readings = {name: models[name](tokens) for name in ("base", "A", "B")}
    tops = {name: _top(5, r.features[ends], r.model.output_bias, r.model) for name, r in readings.items()}
    futures = _top(10, readings["base"].futures[0][ends], base.futures[0].bias, base)
    return [
        Example(
            reason="poster" if number < len(poster) else "changed",
            context=vocabulary.decode(contexts[number][-TOKENS_SHOWN:]),
            actual=vocabulary.decode(text[at : at + 2]),
            next_word={name: guesses[number] for name, guesses in tops.items()},
            future=futures[number],
        )
        for number, at in enumerate(positions)
    ]


def distinct_extremes(gains: Tensor, text: np.ndarray) -> list[int]:
    """The largest gains and losses, such that no two overlap, or share their next word or their last."""
    chosen: list[int] = []
    for way in (gains, -gains):
        ranked = way[:-1].argsort(descending=True, stable=True).numpy()
        for _ in range(CHANGED_EACH_WAY):
            new = ~np.isin(text[ranked], text[chosen]) & ~np.isin(
                text[ranked - 1], text[[at - 1 for at in chosen]]
            )
            for at in chosen:
                new &= abs(ranked - at) > TOKENS_SHOWN
            chosen += ranked[new][:1].tolist()
    return chosen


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


def _top(count: int, vectors: Tensor, bias: Tensor | None, model: LanguageModel) -> list[list[Guess]]:
    logits = F.linear(vectors.float(), model.output_weight, bias)
    chances, words = logits.softmax(1).topk(min(count, len(model.vocabulary)))
    return [
        [Guess(word=word, probability=p) for word, p in zip(model.vocabulary.decode(ids), ps, strict=True)]
        for ids, ps in zip(words.tolist(), chances.tolist(), strict=True)
    ]
