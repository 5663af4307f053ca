"""All that probes and predictors read from a frozen model, in one pass. results.py explains the names."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.stream import Carried
from prescient_fast.nn.lstm import layer_weights
from prescient_fast.ops.extract import Spans, gather_rows, line_up_targets
from prescient_fast.ops.lstm import State, lstm_layer, trace_layer
from prescient_fast.ops.precision import autocast_dtype

WEIGHTED = "weighted-embedding"
PROJECTED, UNTRAINED, EARLIER = "-projected", "-untrained", "-earlier"
DELAY = 100  # an `-earlier` source is this many tokens old: another position's, yet never a later one's


class Rows(NamedTuple):
    """A window by token: the whole of its first column, then the second, and so on."""

    sources: dict[str, Tensor]  # each (rows, width)
    targets: Tensor  # (rows, horizon): column n is the +n word

    def take(self, which: slice | Tensor) -> "Rows":
        return Rows({name: rows[which] for name, rows in self.sources.items()}, self.targets[which])


class Context(NamedTuple):
    word_weights: Tensor  # (vocabulary,)
    words: int


@dataclass(frozen=True)
class Sources:
    model: LanguageModel
    names: Collection[str]
    untrained: LanguageModel | None = None
    context: Context | None = None  # for the weighted embedding
    projections: Mapping[str, Tensor] = field(default_factory=dict)  # by the source that each makes

    def zero_state(self, batch: int) -> Carried:
        embedding = self.model.embedding
        state = carried(self.model.zero_state(batch))
        if self.untrained is not None:
            state |= carried(self.untrained.zero_state(batch), UNTRAINED)
        if self.context is not None:
            state[WEIGHTED] = embedding.new_zeros(batch, self.context.words - 1, embedding.shape[1])
        for name in self._ending(EARLIER):
            state[name] = embedding.new_zeros(batch, DELAY, state[name.removesuffix(EARLIER)].shape[1])
        return state

    @torch.no_grad()
    def read(self, tokens: Tensor, state: Carried) -> tuple[dict[str, Tensor], Carried]:
        """Each source as (steps, batch, width), and the state after the last step."""
        state = dict(state)
        found = self._read_layers(self.model, tokens, state, "")
        if self.untrained is not None:
            found |= self._read_layers(self.untrained, tokens, state, UNTRAINED)
        if self.context is not None:
            weighted = found["embedding"] * self.context.word_weights[tokens, None]
            found[WEIGHTED] = _with_past(weighted, state, WEIGHTED).unfold(0, self.context.words, 1).mean(3)
        for name in self._ending(EARLIER):
            found[name] = _with_past(found[name.removesuffix(EARLIER)], state, name)[: len(tokens)]
        for name, projection in self.projections.items():
            found[name] = found[name.removesuffix(PROJECTED)] @ projection
        return {name: found[name] for name in self.names}, state

    def rows(self, window: Tensor, horizon: int, state: Carried) -> tuple[Rows, Carried]:
        """Read all but the last `horizon` steps of `window`. Rows have the dtype that layers compute in."""
        steps, batch = len(window) - horizon, window.shape[1]
        found, state = self.read(window[:steps].clamp(min=0), state)
        dtype = autocast_dtype(self.model.embedding)
        spans = Spans.end_to_end(window.new_full((batch,), steps))
        sources = {name: x.new_empty(batch * steps, x.shape[2], dtype=dtype) for name, x in found.items()}
        for name, states in found.items():
            gather_rows(states, spans, sources[name])
        targets = window.new_empty(batch, len(window), horizon)
        line_up_targets(window, Spans.end_to_end(spans.lengths + horizon), targets.flatten(0, 1))
        return Rows(sources, targets[:, :steps].flatten(0, 1)), state

    def _read_layers(
        self, model: LanguageModel, tokens: Tensor, state: Carried, suffix: str
    ) -> dict[str, Tensor]:
        x = model.embed(tokens)
        found = {f"embedding{suffix}": x}
        for number, layer in enumerate(model.layers, 1):
            h, c = f"h{number}{suffix}", f"c{number}{suffix}"
            if c in self.names:
                x, found[c], _ = trace_layer(x, (state[h], state[c]), layer_weights(layer))
                state[h], state[c] = x[-1].to(state[h].dtype), found[c][-1]
            else:
                x, (state[h], state[c]) = lstm_layer(x, (state[h], state[c]), layer_weights(layer))
            found[h] = x
        return found

    def _ending(self, suffix: str) -> list[str]:
        return [name for name in self.names if name.endswith(suffix)]


def carried(layers: list[State], suffix: str = "") -> Carried:
    """A model's state under the names of its sources."""
    return {
        f"{kind}{number}{suffix}": value
        for number, pair in enumerate(layers, 1)
        for kind, value in zip("hc", pair, strict=True)
    }


def layer_states(state: Mapping[str, Tensor], model: LanguageModel) -> list[State]:
    return [(state[f"h{number}"], state[f"c{number}"]) for number in range(1, len(model.layers) + 1)]


def last_layer(model: LanguageModel) -> str:
    return f"h{len(model.layers)}"


def _with_past(x: Tensor, state: Carried, name: str) -> Tensor:
    """`x` after the earlier steps that `state[name]` holds, which then holds as many of the latest."""
    joined = torch.cat([state[name].transpose(0, 1), x.to(state[name].dtype)])
    state[name] = joined[len(x) :].transpose(0, 1)
    return joined
