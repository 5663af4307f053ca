"""The likeliest next words and +n words, at each position of a text."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.analysis.batches import prompt_tokens
from prescient_fast.analysis.running import ModelOrFolder, inference, open_model, word_modules
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel

MAX_TOKENS = 10_000
CHUNK = 256  # positions whose logits are held at once


class Guess(NamedTuple):
    word: str
    probability: float


class Prediction(NamedTuple):
    """What the model expects once it has read a token."""

    word: str  # as typed
    token: str  # as the model read it
    next: list[Guess]
    future: dict[int, list[Guess]]  # by n: 1 is the word after the next


def predict(model: ModelOrFolder, text: str, *, top: int = 5) -> list[Prediction]:
    """The `top` guesses after each token of `text`, read from the state after `<eos>`."""
    model = open_model(model)
    ids, typed = prompt_tokens(model.vocabulary, text)
    if top < 1:
        raise UserError(f"top must be 1 or more, not {top}")
    if not 1 < len(ids) <= MAX_TOKENS + 1:
        raise UserError(f"the text must have 1 to {MAX_TOKENS:,} tokens, not {len(ids) - 1:,}")
    with inference(model, half=False):
        reading = model(torch.tensor(ids, device=model.embedding.device)[:, None])
        next_words = _guesses(model, reading.features, model.output_bias, top)
        futures = {
            n: _guesses(model, reading.futures[index], bias, top)
            for n, (index, bias) in word_modules(model).items()
        }
    tokens = model.vocabulary.decode(ids)
    return [
        Prediction(typed[t], tokens[t], next_words[t], {n: guesses[t] for n, guesses in futures.items()})
        for t in range(1, len(ids))
    ]


def _guesses(model: LanguageModel, features: Tensor, bias: Tensor, top: int) -> list[list[Guess]]:
    guesses = []
    for chunk in features[:, 0].split(CHUNK):
        best = F.linear(chunk, model.output_weight, bias).softmax(1).topk(min(top, len(model.vocabulary)))
        for ids, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            guesses.append(list(map(Guess, model.vocabulary.decode(ids), probabilities)))
    return guesses
