"""Running a model's layers over batches of sequences, for their states by token."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.nn.lstm import layer_weights
from prescient_fast.ops.extract import Spans, gather_rows
from prescient_fast.ops.lstm import LayerWeights, State, lstm_layer, trace_layer

KINDS = "hcifgo"  # as in torch: output, cell, then the input gate, forget gate, candidate and output gate
WINDOW = {"cpu": 4096, "cuda": 32768}  # steps × sequences in one call
FREE_PADDING = {"cpu": 128, "cuda": 8192}  # so many wasted slots cost about as much as one more call


def layer_states(
    x: Tensor, state: State, weights: LayerWeights, kinds: Collection[str]
) -> tuple[dict[str, Tensor], State]:
    """One layer's outputs "h" and at least the other `kinds`, each (steps, batch, hidden)."""
    if set(kinds) <= {"h"}:
        output, after = lstm_layer(x, state, weights)
        return {"h": output}, after
    trace = trace_layer(x, state, weights)
    after = trace.output[-1].to(state[0].dtype), trace.cell[-1].to(state[1].dtype)
    return dict(zip(KINDS, (trace.output, trace.cell, *trace.gates.chunk(4, 2)), strict=True)), after


def kinds_by_layer(names: Collection[str]) -> list[set[str]]:
    """From names such as "h2" and "c1", the kinds wanted of each layer up to the deepest."""
    depth = max(int(name[1:]) for name in names)
    return [{name[0] for name in names if int(name[1:]) == layer} for layer in range(1, depth + 1)]


class Reader:
    """Gives a language model's states `names` after each token. Sequences begin from `start`."""

    def __init__(self, model: LanguageModel, names: Collection[str], dtype: torch.dtype) -> None:
        self.model, self.dtype, self.device = model, dtype, model.embedding.device
        self.widths = {name: model.config.hidden_sizes[int(name[1:]) - 1] for name in names}
        self.kinds = kinds_by_layer(names)
        self.start = self.end = model.zero_state(1)[: len(self.kinds)]  # `end` follows the last sequence read

    def read(self, ids: np.ndarray, lengths: np.ndarray, continues: bool = False) -> dict[str, Tensor]:
        """One row for each of `ids`, which are sequences of `lengths`, end to end."""
        new_rows = partial(torch.empty, len(ids), dtype=self.dtype, device=self.device)
        rows = {name: new_rows(width) for name, width in self.widths.items()}
        order = np.argsort(-lengths, kind="stable")  # so that the unfinished sequences are always the first
        first, last = np.argsort(order)[[0, -1]].tolist()
        tokens, *parts = map(self.on_device, (ids, (lengths.cumsum() - lengths)[order], lengths[order]))
        state = [(h.repeat(len(lengths), 1), c.repeat(len(lengths), 1)) for h, c in self.start]
        if continues:
            for (h, c), end in zip(state, self.end, strict=True):
                h[first : first + 1], c[first : first + 1] = end
        for start, stop, live in _windows(lengths[order], int(lengths[-1]), self.device.type):
            spans = Spans(*(part[:live] for part in parts)).after(start)
            at = spans.starts + torch.arange(stop - start, device=self.device)[:, None]
            state = [(h[:live], c[:live]) for h, c in state]
            state = self._advance(tokens[at.clamp(max=len(ids) - 1)], state, spans, rows)
            if stop == lengths[-1]:
                self.end = [(h[last : last + 1], c[last : last + 1]) for h, c in state]
        return rows

    def _advance(
        self, tokens: Tensor, state: list[State], spans: Spans, rows: dict[str, Tensor]
    ) -> list[State]:
        x, after = self.model.embed(tokens), []
        for index, (kinds, before) in enumerate(zip(self.kinds, state, strict=True)):
            states, end = layer_states(x, before, layer_weights(self.model.layers[index]), kinds)
            for kind in kinds:
                gather_rows(states[kind], spans, rows[f"{kind}{index + 1}"])
            x = states["h"]
            after.append(end)
        return after

    def on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)


def _windows(descending: np.ndarray, pause: int, device: str) -> Iterator[tuple[int, int, int]]:
    """Each call's first step, stop and number of unfinished sequences. One of them stops at `pause`."""
    start = 0
    while live := int((descending > start).sum()):
        ends = descending[:live][::-1]
        padding = np.arange(1, live + 1) * ends - ends.cumsum()  # of a window that stops at each end
        stop = int(ends[padding <= FREE_PADDING[device]][-1])
        stop = min(stop, start + max(WINDOW[device] // live, 1), pause if start < pause else stop)
        yield start, stop, live
        start = stop
