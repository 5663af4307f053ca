"""Running the model's forward pass over many sequences, for a row of states for each token."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prescient_fast.analysis.gates import GATES, gates, previous_outputs
from prescient_fast.analysis.patches import Patch, Patched, eos_symbol, symbols_of
from prescient_fast.analysis.prefixes import PrefixTree
from prescient_fast.analysis.running import inference
from prescient_fast.analysis.tokens import Tokens
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.extract import Spans, gather_rows
from prescient_fast.ops.stack import State

FEATURES = "features"  # what the output layer reads. Other names are such as "h2", "f1" and "future0".
BATCH_SIZE = 2048  # sequences
BATCH_BYTES = {"cpu": 1 << 27, "cuda": 1 << 28}  # of rows
WINDOW = {"cpu": 4096, "cuda": 32768}  # steps × sequences in one call
FREE_PADDING = {"cpu": 128, "cuda": 8192}  # so many wasted slots cost about as much as one more call
LEAST_SAVING = {"cpu": 32, "cuda": 512}  # tokens that sharing a prefix must spare, to be worth one more call

Report = Callable[[float], None]  # hears how many more tokens are done


def _unheard(tokens: float) -> None:
    pass


class Batch(NamedTuple):
    span: slice  # of the tokens
    rows: dict[str, Tensor]  # by name, each (tokens, width). Only the rows of owners are filled.
    owners: np.ndarray  # for each token, the one that was read in its place


class Reader:
    """Gives a language model's states `names` after each token."""

    def __init__(
        self,
        model: LanguageModel,
        names: Collection[str],
        dtype: torch.dtype,
        patches: Sequence[Patch] = (),
        half: bool = False,
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"the batch size must be 1 or more, not {batch_size}")
        self.model, self.names, self.dtype, self.patches, self.half = model, names, dtype, patches, half
        self.device = model.embedding.device
        self.kind = "cpu" if self.device.type == "cpu" else "cuda"
        self.zeros = model.zero_state(1)
        eos = eos_symbol(patches, model.vocabulary.eos)[None]
        with inference(model, half):
            states, self.after_eos = self._advance(self.on_device(eos[..., 0]), eos[..., 1:], self.zeros)
        self.end = self.after_eos  # the state after the last batch, if that was one sequence
        self.widths = {name: states[name].shape[2] for name in names}
        self.batch_size = batch_size or BATCH_SIZE
        self.batch_tokens = BATCH_BYTES[self.kind] // (sum(self.widths.values()) * dtype.itemsize) + 1

    def states(
        self, tokens: Tokens, continuous: bool = False, report: Report = _unheard
    ) -> Iterator[tuple[slice, dict[str, Tensor]]]:
        """Every token's rows, a batch at a time. Sentences start from the state after `<eos>`."""
        start = self.end if continuous else self.after_eos
        symbols, lengths = symbols_of(self.patches, tokens), tokens.sequences(continuous)
        for span, rows, owners in self.read(symbols, lengths, start, report):
            if len(shared := np.flatnonzero(owners != np.arange(len(owners)))):
                targets, sources = self.on_device(np.stack([shared, owners[shared]]))
                for table in rows.values():
                    table[targets] = table[sources]
            yield span, rows

    def read(
        self, symbols: np.ndarray, lengths: np.ndarray, start: list[State], report: Report
    ) -> Iterator[Batch]:
        """Read sequences of `lengths`, each from `start`."""
        ends, first = lengths.cumsum(), 0
        while first < len(lengths):
            begin = int(ends[first] - lengths[first])
            stop = min(first + self.batch_size, int(ends.searchsorted(begin + self.batch_tokens, "right")))
            if stop > first:
                span = slice(begin, int(ends[stop - 1]))
                yield self._batch(symbols, span, lengths[first:stop], start, report)
            else:  # too long for one batch
                for cut in range(begin, ends[first], self.batch_tokens):
                    span = slice(cut, min(cut + self.batch_tokens, int(ends[first])))
                    state = start if cut == begin else self.end
                    yield self._batch(symbols, span, np.array([span.stop - cut]), state, report)
            first = max(stop, first + 1)

    def _batch(
        self, symbols: np.ndarray, span: slice, lengths: np.ndarray, state: list[State], report: Report
    ) -> Batch:
        symbols = symbols[span]
        tree = PrefixTree(symbols, lengths, LEAST_SAVING[self.kind])
        rows = {
            name: torch.empty(len(symbols), width, dtype=self.dtype, device=self.device)
            for name, width in self.widths.items()
        }
        tokens_per_row = len(symbols) / (lengths - tree.forks).sum()
        with inference(self.model, self.half):
            for start, stop, live, sources in tree.windows(WINDOW[self.kind], FREE_PADDING[self.kind]):
                firsts, left = tree.starts[live] + start, lengths[live] - start
                window = symbols.take(firsts + np.arange(stop - start)[:, None], 0, mode="clip")
                moved = self.on_device(np.vstack([sources, firsts, left, window[..., 0]]))  # in one copy
                state = [(h.index_select(0, moved[0]), c.index_select(0, moved[0])) for h, c in state]
                states, state = self._advance(moved[3:], window[..., 1:], state)
                for name, table in rows.items():
                    gather_rows(states[name], Spans(moved[1], moved[2]), table)
                report(left.clip(max=stop - start).sum() * tokens_per_row)
        self.end = state
        return Batch(span, rows, tree.owners)

    def _advance(
        self, ids: Tensor, marks: np.ndarray, state: list[State]
    ) -> tuple[dict[str, Tensor], list[State]]:
        wanted = [(name[0], int(name[1:])) for name in self.names if name[1:].isdecimal()]
        reading = self.model(
            ids,
            state,
            depth=max(layer for _, layer in wanted) if len(wanted) == len(self.names) else None,
            cells=[layer for kind, layer in wanted if kind == "c"],
            futures=any(name.startswith("future") for name in self.names),
            run_layer=Patched(self.patches, marks),
        )
        states = reading.named() | {FEATURES: reading.features}
        states |= {f"future{index}": vectors for index, vectors in enumerate(reading.futures)}
        inputs = [reading.embedded, *reading.layers]
        for layer in {layer for kind, layer in wanted if kind in GATES}:
            previous = previous_outputs(inputs[layer], state[layer - 1][0])
            found = gates(self.model.layers[layer - 1], inputs[layer - 1], previous)
            states |= {f"{kind}{layer}": values for kind, values in found.items()}
        return states, reading.state

    def on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)
