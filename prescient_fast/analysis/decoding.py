"""Reading prompts, and then one word at a time."""

import itertools
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.analysis.patches import Patch, Patched, eos_symbol
from prescient_fast.gpu import aligned
from prescient_fast.model.language_model import LanguageModel, RunLayer
from prescient_fast.ops.backend import kernels_are_possible
from prescient_fast.ops.precision import autocast_dtype, fit
from prescient_fast.ops.stack import State

_WEIGHTS = attrgetter("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")


class Decoder:
    """Holds the output layer in autocast's dtype; in half precision, padded for tensor cores."""

    def __init__(self, model: LanguageModel, patches: Sequence[Patch]) -> None:
        self.model, self.patches, self.device = model, patches, model.embedding.device
        dtype, (words, width) = autocast_dtype(model.embedding), model.output_weight.shape
        words = aligned(words) if dtype.itemsize == 2 else words
        self.weight, self.bias = (
            fit(model.output_weight, (words, width), dtype),
            fit(model.output_bias, (words,), dtype),
        )
        self.run_layer = Patched(patches, eos_symbol(patches, model.vocabulary.eos)[None, :, 1:])
        self.cells: list[tuple[Tensor, ...]] = []
        plain = type(model) is LanguageModel and not (patches or model.training or self.has_hooks())
        if plain and dtype == torch.float32 and not kernels_are_possible(model.embedding):
            self.cells = [*map(_WEIGHTS, model.layers)]

    def read(self, prompts: Sequence[np.ndarray]) -> tuple[Tensor, list[State]]:
        """The features and the state at the end of each prompt. One that is repeated is read once."""
        keys = [prompt.tobytes() for prompt in prompts]
        distinct = dict(sorted(zip(keys, prompts, strict=True), key=lambda pair: -len(pair[1])))
        lengths, places = (
            np.array([len(prompt) for prompt in distinct.values()]),
            dict(zip(distinct, itertools.count())),
        )
        state = self.model.zero_state(len(distinct))
        features = self.weight.new_empty(len(distinct), self.weight.shape[1])
        for start, stop in itertools.pairwise(sorted({0, *lengths})):
            live = int((lengths >= stop).sum())
            window = np.stack([prompt[start:stop] for prompt in itertools.islice(distinct.values(), live)], 1)
            ids, patched = (
                torch.from_numpy(window[..., 0].copy()).to(self.device),
                Patched(self.patches, window[..., 1:]),
            )
            features[:live] = self._advance(ids, [(h[:live], c[:live]) for h, c in state], patched)
        rows = [places[key] for key in keys]
        return features[rows], [(h[rows], c[rows]) for h, c in state]

    def step(self, words: Tensor, state: list[State]) -> Tensor:
        """The features after `words`. `state` moves on in place."""
        if not self.cells:
            return self._advance(words[None], state, self.run_layer)
        # A CPU has no graph to replay, and a small model's step takes less time than calling its modules.
        x, outputs = self.model.embedding.index_select(0, words), []
        for number, weights in enumerate(self.cells):
            x, _ = state[number] = torch.lstm_cell(x, state[number], *weights)
            outputs.append(x)
        return x if self.model.predictor is None else self.model.read_out(outputs, x)[0]

    def logits(self, features: Tensor) -> Tensor:
        logits = F.linear(features, self.weight, self.bias)
        return logits if logits.dtype == torch.float32 else logits[:, : len(self.model.vocabulary)].float()

    def has_hooks(self) -> bool:
        """They are Python, which a replayed graph would leave out."""
        modules = self.model.modules()
        everywhere = (
            torch.nn.modules.module._global_forward_hooks | torch.nn.modules.module._global_forward_pre_hooks
        )
        return bool(everywhere) or any(
            module._forward_hooks or module._forward_pre_hooks for module in modules
        )

    def _advance(self, ids: Tensor, state: list[State], run_layer: RunLayer) -> Tensor:
        reading = self.model(ids, state, futures=False, run_layer=run_layer)
        for old, new in zip(itertools.chain(*state), itertools.chain(*reading.state), strict=True):
            old.copy_(new)
        return reading.features[-1]
