"""The loss of every row of Table 3, the base included."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from prescient_fast.model.language_model import LanguageModel, Reading
from prescient_fast.model.stream import Carried, carried, layer_states
from prescient_fast.nn.losses import FutureBag, FutureWords, joint_loss
from prescient_fast.ops.penalty import activation_penalty
from prescient_fast.study.settings import Recipe
from prescient_fast.study.variants import Variant
from prescient_fast.training.loop import Losses, Objective

DELAY = 100  # an "earlier" state is this many tokens old: another position's, yet never a later one's


class Row(NamedTuple):
    variant: Variant
    model: LanguageModel
    future_weight: float = 0.0  # λ


class NextWord(Objective):
    """Next word + λ × the future loss, for one row, or for several that share a frozen LSTM."""

    def __init__(self, rows: Sequence[Row], recipe: Recipe) -> None:
        super().__init__()
        self.rows, self.recipe = rows, recipe
        self.models = nn.ModuleList(row.model for row in rows)
        futures = [future for row in rows for future in row.model.config.futures]
        self.horizon = max([1, *(future.distance + (future.kind == "word") for future in futures)])
        self.replayable = not any(row.variant.loss for row in rows)  # a user's code may wait for the device
        self.delayed = {row.model.config.futures[0].layer for row in rows if row.variant.feed == "earlier"}

    def zero_state(self, batch: int) -> Carried:
        state = carried(self.rows[0].model.zero_state(batch))
        return state | {f"past{n}": state[f"h{n}"][:, None].repeat(1, DELAY, 1) for n in self.delayed}

    def read(self, tokens: Tensor, state: Carried) -> tuple[list[Reading], Carried]:
        """Each row's reading, from one pass through the LSTM."""
        lstm = self.rows[0].model
        shared = lstm(tokens, layer_states(state, len(lstm.layers)), depth=len(lstm.layers))
        after, earlier, readings = carried(shared.state), list(shared.layers), []
        for n in self.delayed:
            past, now = state[f"past{n}"].transpose(0, 1), shared.layers[n - 1]
            joined = torch.cat([past.to(now.dtype), now])
            earlier[n - 1], after[f"past{n}"] = joined[:-DELAY], joined[-DELAY:].transpose(0, 1)
        for variant, model, _ in self.rows:
            layers = earlier if variant.feed == "earlier" else shared.layers
            features, futures = model.read_out(layers, shared.dropped)
            readings.append(replace(shared, features=features, futures=futures, model=model))
        return readings, after

    def forward(self, window: Tensor, state: Carried) -> Losses:
        steps, (first, lstm, _) = len(window) - self.horizon, self.rows[0]
        # Held-out text ends in padding, which is negative.
        readings, state = self.read(window[:steps] if self.training else window[:steps].clamp(min=0), state)
        words = window[1 : steps + 1]
        terms: list[FutureWords | FutureBag] = [
            FutureWords(r.features, words, lstm.output_bias) for r in readings
        ]
        weights, extras = [1.0] * len(terms), []
        if self.training:
            for (variant, model, weight), reading in zip(self.rows, readings, strict=True):
                if variant.future and variant.future_loss:
                    terms.append(_future_term(model, reading, window[1:], steps))
                    weights.append(weight)
                if variant.loss:
                    extras.append(weight * variant.loss(reading, words))
            if first.lstm != "frozen":
                shares = self.recipe.activation_penalty, self.recipe.change_penalty
                extras.append(activation_penalty(readings[0].layers[-1], readings[0].dropped, *shares))
        total, parts = joint_loss(terms, weights, lstm.output_weight)
        return Losses(sum(extras, total), parts[: len(readings)], state)


def _future_term(
    model: LanguageModel, reading: Reading, words: Tensor, steps: int
) -> FutureWords | FutureBag:
    future, vectors = model.config.futures[0], reading.futures[0]
    if future.kind == "word":
        return FutureWords(vectors, words[future.distance :][:steps], model.futures[0].bias)
    return FutureBag(vectors, words.unfold(0, future.distance, 1)[:steps], model.embedding)
