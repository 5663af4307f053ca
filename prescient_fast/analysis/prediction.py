"""The likeliest next words and +n words, at each position of a text."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from prescient_fast.analysis.interventions import Interventions, Units, check_found, listed, prepare
from prescient_fast.analysis.reading import FEATURES, Reader
from prescient_fast.analysis.running import ModelOrFolder, inference, open_model, word_modules
from prescient_fast.analysis.tokens import Splitter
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


def predict(
    model: ModelOrFolder,
    text: str,
    *,
    top: int = 5,
    silence: Units | None = None,
    interventions: Interventions = (),
    device: str = "auto",
) -> list[Prediction]:
    """The `top` guesses after each token of `text`, read from the state after `<eos>`."""
    model = open_model(model, device)
    splitter = Splitter(model.vocabulary)
    tokens = splitter.unfinished([text])
    if top < 1:
        raise UserError(f"top must be 1 or more, not {top}")
    if not 1 <= len(tokens.ids) <= MAX_TOKENS:
        raise UserError(f"the text must have 1 to {MAX_TOKENS:,} tokens, not {len(tokens.ids):,}")
    heads = {0: (FEATURES, model.output_bias), **word_modules(model)}
    patches = prepare(model, splitter, listed(interventions, silence))
    reader = Reader(model, [name for name, _ in heads.values()], model.embedding.dtype, patches)
    guesses: dict[int, list[list[Guess]]] = {n: [] for n in heads}
    for _, rows in reader.states(tokens):
        with inference(model, half=False):
            for n, (name, bias) in heads.items():
                guesses[n] += _guesses(model, rows[name], bias, top)
    check_found(patches)
    return [
        Prediction(word, model.vocabulary.words[token], guesses[0][t], {n: guesses[n][t] for n in heads if n})
        for t, (word, token) in enumerate(zip(tokens.typed, tokens.ids, strict=True))
    ]


def _guesses(model: LanguageModel, features: Tensor, bias: Tensor, top: int) -> list[list[Guess]]:
    guesses = []
    for chunk in features.split(CHUNK):
        best = F.linear(chunk, model.output_weight, bias).softmax(1).topk(min(top, len(model.vocabulary)))
        for ids, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            guesses.append(list(map(Guess, model.vocabulary.decode(ids), probabilities)))
    return guesses
