"""Surprisal, in bits, for each token of a text."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from prescient_fast.analysis.batches import BATCH_SIZE, Batch, Text, batches, lines_of
from prescient_fast.analysis.bits import bits
from prescient_fast.analysis.reading import Reader
from prescient_fast.analysis.running import (
    ModelOrFolder,
    Units,
    inference,
    open_model,
    silenced,
    word_modules,
)
from prescient_fast.analysis.tables import Columns, concatenate
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.extract_to_host import Rows, to_host

BATCH_TOKENS = {"cpu": 1 << 14, "cuda": 1 << 16}


def score(
    model: ModelOrFolder,
    text: Text,
    *,
    continuous: bool = False,
    entropy: bool = False,
    future: bool = False,
    silence: Units | None = None,
    batch_size: int = BATCH_SIZE,
    half: bool = False,
) -> Columns:
    """The columns of `prescient score`, ready for `pandas.DataFrame`.

    `text` is a `Path`, a string or a list of lines. Each line starts from the state after `<eos>`, unless
    `continuous`. `future` adds the +n surprisals. `silence={2: [0, 7]}` holds those units of layer 2 at zero.
    """
    scorer = Scorer(open_model(model), entropy, future, silence, half)
    return concatenate(scorer.stream(lines_of(text), continuous, batch_size))


class Scorer:
    """Scores one text, a batch at a time."""

    def __init__(
        self, model: LanguageModel, entropy: bool, future: bool, silence: Units | None, half: bool
    ) -> None:
        self.model, self.entropy, self.half = silenced(model, silence) if silence else model, entropy, half
        self.modules = word_modules(model) if future else {}
        if future and not self.modules:
            raise UserError("+n surprisal needs a model with a +n word module, such as A or B")
        names = {f"h{layer}" for layer in (len(model.layers), *(f.layer for f in model.config.futures))}
        self.reader = Reader(self.model, names, torch.bfloat16 if half else model.embedding.dtype)
        # What a sequence needs from the batch before, if it began there.
        self.last_id, self.last_position = model.vocabulary.eos, -1
        self.last_vectors: dict[int, Tensor] = {}

    def stream(self, lines: Iterable[str], continuous: bool, batch_size: int) -> Iterator[Columns]:
        vocabulary, device = self.model.vocabulary, self.reader.device
        source = batches(lines, vocabulary, continuous, batch_size, BATCH_TOKENS[device.type])
        for batch, rows in to_host(((batch, self._measure(batch)) for batch in source), device):
            values = {name: tensor.numpy().astype(np.float64) for name, tensor in rows.items()}
            yield batch.columns(vocabulary, surprisal=values.pop("surprisal")) | values

    def _measure(self, batch: Batch) -> Rows:
        model, ids, lengths = self.model, np.array(batch.ids), np.array(batch.lengths)
        positions = np.arange(len(ids)) - np.repeat(lengths.cumsum() - lengths, lengths)
        if batch.continues:
            positions[: lengths[0]] += self.last_position + 1
        before = np.where(positions == 0, model.vocabulary.eos, np.append(self.last_id, ids[:-1]))
        self.last_id, self.last_position = ids[-1], positions[-1]
        targets, position = self.reader.on_device(ids), self.reader.on_device(positions)
        with inference(model, self.half):
            features, vectors = _read_out(model, self.reader.read(before, lengths, batch.continues))
            rows = bits(features, model.output_weight, model.output_bias, targets, self.entropy)
            for n, (index, bias) in self.modules.items():
                later = bits(self._delayed(vectors[index], n), model.output_weight, bias, targets)
                rows[f"surprisal_{n}"] = later["surprisal"].masked_fill(position < n, math.nan)
        return rows

    def _delayed(self, vectors: Tensor, n: int) -> Tensor:
        """Each row gets the vector from `n` rows before it, which is the one that names its word."""
        vectors = torch.cat([self.last_vectors.get(n, vectors.new_zeros(n, vectors.shape[1])), vectors])
        self.last_vectors[n] = vectors[len(vectors) - n :]
        return vectors[: len(vectors) - n]


def _read_out(model: LanguageModel, rows: Rows) -> tuple[Tensor, list[Tensor]]:
    """The next-word features and future vectors, from the outputs of just the layers that they need."""
    last = rows[f"h{len(model.layers)}"]
    return model.read_out([rows.get(f"h{n}", last) for n in range(1, len(model.layers) + 1)], last)
