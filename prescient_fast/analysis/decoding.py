"""Reading one word at a time, with all that does not change from step to step done once."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.nn.lstm import layer_weights
from prescient_fast.ops.lstm import State
from prescient_fast.ops.precision import aligned, autocast_dtype, fit, no_autocast


class Decoder:
    """Holds the weights in the dtype that autocast asks for; in half precision, padded for tensor cores."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.dtype = model, autocast_dtype(model.embedding)
        self.embedding, self.output_weight = self._fitted(model.embedding), self._fitted(model.output_weight)
        self.output_bias = self._fitted(model.output_bias)
        self.layers = [
            [self._fitted(w.unflatten(0, (4, -1)), keep=1).flatten(0, 1) for w in weights if w is not None]
            for weights in map(layer_weights, model.layers)
        ]

    def read(self, prompts: Sequence[tuple[int, ...]]) -> list[State]:
        """The state at the end of each prompt. One that is repeated is read once."""
        places = {prompt: place for place, prompt in enumerate(dict.fromkeys(prompts))}
        tokens = pad_sequence([torch.tensor(prompt, dtype=torch.int64) for prompt in places])
        tokens, state = tokens.to(self.embedding.device), self.model.zero_state(len(places))
        for start, stop in itertools.pairwise(sorted({0, *map(len, places)})):
            live = [place for prompt, place in places.items() if len(prompt) >= stop]
            after = self.model(tokens[start:stop, live], [(h[live], c[live]) for h, c in state]).state
            for (h, c), new in zip(state, after, strict=True):
                h[live], c[live] = new
        rows = [places[prompt] for prompt in prompts]
        return [(self._fitted(h[rows], keep=1), self._fitted(c[rows], keep=1)) for h, c in state]

    def step(self, words: Tensor, state: list[State]) -> Tensor:
        """The logits after `words`. `state` moves on in place."""
        x, model = F.embedding(words, self.embedding), self.model
        with no_autocast(x):
            for weights, (h, c) in zip(self.layers, state, strict=True):
                x, cell = torch.lstm_cell(x, (h, c), *weights)
                h.copy_(x)
                c.copy_(cell)
        if model.predictor is not None:
            layers = [h[:, :size] for (h, _), size in zip(state, model.config.hidden_sizes, strict=True)]
            x = self._fitted(model.read_out(layers, layers[-1])[0], keep=1)
        return F.linear(x, self.output_weight, self.output_bias)[:, : len(model.vocabulary)]

    def _fitted(self, tensor: Tensor, keep: int = 0) -> Tensor:
        """Units with zero weights stay at zero. The first `keep` axes are never padded."""
        size = aligned if self.dtype.itemsize == 2 else int
        return fit(tensor, (*tensor.shape[:keep], *map(size, tensor.shape[keep:])), self.dtype)
