"""Trying an imported model on some text, since the weights cannot show that a vocabulary is out of order."""

import math
import warnings
from collections import deque
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from prescient_fast.model.importing.words import corpus_words
from prescient_fast.model.language_model import LanguageModel

STEPS, SEQUENCES = 128, 8
FEWEST_TOKENS = 100
REACH = 200_000  # words. A corpus's first ones have the lowest ids, which most orders give to common words


def check_vocabulary(model: LanguageModel, text: Path, encoding: str) -> None:
    """Refuse a model that guesses no better than chance, or far worse than word counts alone."""
    vocabulary = model.vocabulary
    stream = _sample(vocabulary, text, encoding)
    unk = -1 if vocabulary.unk is None else vocabulary.unk  # left out, as it may never have been trained
    known = stream[1:][stream[1:] != unk]
    if len(known) < FEWEST_TOKENS:
        warnings.warn(f"{text} has too few known words to check the vocabulary's order.", stacklevel=3)
        return
    found = math.exp(min(_nats(model, stream, unk) / len(known), 100))
    rivals = [("a uniform guess", float(len(vocabulary)), 1)]
    if vocabulary.counts:  # two orders that both put common words first differ too little for the above
        counts = torch.tensor(vocabulary.counts) + 1.0
        rivals.append(("word counts alone", (counts.sum() / counts[known]).log().mean().exp().item(), 2))
    for rival, perplexity, allowance in rivals:
        if found >= allowance * perplexity:
            raise UserError(
                f"the model's perplexity on {text} is {found:,.0f}, against {perplexity:,.0f} for {rival}: "
                "--vocab is probably not in the order that it was trained with. If it is, pass --no-check"
            )


def _sample(vocabulary: Vocabulary, text: Path, encoding: str) -> Tensor:
    words = deque(islice(corpus_words(text, encoding), REACH), STEPS * SEQUENCES + 1)
    tokens = (token.text for word in words for token in vocabulary.tokenize(word))
    ids = vocabulary.encode(token for token in tokens if token in vocabulary or vocabulary.unk is not None)
    return torch.tensor(ids[: min((len(ids) - 1) // SEQUENCES, STEPS) * SEQUENCES + 1], dtype=torch.long)


@torch.no_grad()
def _nats(model: LanguageModel, stream: Tensor, ignored: int) -> float:
    inputs, targets = (part.view(SEQUENCES, -1).T for part in (stream[:-1], stream[1:]))
    nats, state = 0.0, None
    for tokens, following in zip(inputs.split(16), targets.split(16), strict=True):  # logits are large
        reading = model(tokens, state)
        state, logits = reading.state, reading.logits.flatten(0, 1)
        nats += F.cross_entropy(logits, following.flatten(), ignore_index=ignored, reduction="sum").item()
    return nats
