"""Continuing a batch of prompts, over token ids."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prescient_fast.analysis.decoding import Decoder
from prescient_fast.analysis.patches import Patch
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.replay import replayable

BATCH = 1024  # prompts
CHECK_EVERY = 8  # steps between looks at whether every row has stopped, each of which waits for the device


@dataclass(frozen=True)
class Sampling:
    """How a word is drawn. The three apply in this order; a temperature of 0 is greedy."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise UserError(f"the temperature must be 0 or more, not {self.temperature}")
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"top-k must be 1 or more, not {self.top_k}")
        if not 0 < self.top_p <= 1:
            raise UserError(f"top-p must be above 0 and at most 1, not {self.top_p}")

    def choose(self, logits: Tensor, uniform: Tensor) -> Tensor:
        """One word for each row of `logits`: the one whose share of the probability holds `uniform`."""
        if self.temperature == 0:
            return logits.argmax(1)
        if self.temperature != 1:
            logits = (logits - logits.amax(1, keepdim=True)).div_(max(self.temperature, 1e-30))
        weights = logits.softmax(1)
        if self.top_k is not None or self.top_p < 1:
            weights *= weights >= self._least_weight(weights)
        mass = _add_up(weights)
        return torch.searchsorted(mass, (1 - uniform[:, None]) * mass[:, -1:])[:, 0]

    def _least_weight(self, weights: Tensor) -> Tensor:
        """That of the last word to pass top-k and top-p. Words that tie with it pass too."""
        if self.top_k is not None:
            ranked = weights.topk(min(self.top_k, weights.shape[1])).values
        elif weights.is_cpu:  # NumPy's sort is vectorised, and torch's is not
            ranked = torch.from_numpy(np.sort(weights.numpy())).flip(1)
        else:
            ranked = weights.sort(descending=True).values
        mass = _add_up(ranked.clone())
        return ranked.gather(1, torch.searchsorted(mass, self.top_p * mass[:, -1:]))


def _add_up(weights: Tensor) -> Tensor:
    """Running sums, in place if it can. CUDA adds a lone row in a varying order, which fp32 would show."""
    return (weights.double() if weights.is_cuda and len(weights) == 1 else weights).cumsum_(1)


@torch.no_grad()
def sample(
    model: LanguageModel,
    prompts: Sequence[Tensor] | Tensor,
    length: int,
    sampling: Sampling,
    seed: int = 0,
    stop: int | None = None,
    patches: Sequence[Patch] = (),
) -> Tensor:
    """The `length` words that follow each prompt of one or more ids, read from zeros: (prompts, length).

    With `patches`, a prompt has a row for each token: its id and its marks. Once a row of the result has
    drawn the word `stop`, the rest of it holds no meaning.
    """
    uniforms = torch.rand(len(prompts), length, generator=torch.Generator().manual_seed(seed))
    decoder, symbols = (
        Decoder(model, patches),
        [prompt.cpu().numpy().reshape(len(prompt), -1) for prompt in prompts],
    )
    batches = (slice(first, first + BATCH) for first in range(0, len(symbols), BATCH))
    return torch.cat([_continue(decoder, symbols[rows], uniforms[rows], sampling, stop) for rows in batches])


def _continue(
    decoder: Decoder, prompts: list[np.ndarray], uniforms: Tensor, sampling: Sampling, stop: int | None
) -> Tensor:
    features, state = decoder.read(prompts)
    uniforms = uniforms.T.to(features.device)
    uniform, word = uniforms[0].clone(), sampling.choose(decoder.logits(features), uniforms[0])

    def draw() -> None:
        word.copy_(sampling.choose(decoder.logits(decoder.step(word, state)), uniform))

    replay = draw if decoder.has_hooks() else replayable(draw, [word, *itertools.chain(*state)])
    words = word.repeat(len(uniforms), 1)
    for step in range(1, len(words)):
        uniform.copy_(uniforms[step])
        replay()
        words[step] = word
        if stop is not None and step % CHECK_EVERY == 0 and (words[: step + 1] == stop).any(0).all():
            break
    return words.T
