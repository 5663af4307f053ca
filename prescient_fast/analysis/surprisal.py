"""Each token's surprisal and entropy, in bits. Tokens after a shared prefix share one softmax."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from prescient_fast.analysis.interventions import Intervention, check_found, prepare
from prescient_fast.analysis.patches import eos_symbol, symbols_of
from prescient_fast.analysis.prefixes import sort_sequences
from prescient_fast.analysis.progress import Progress
from prescient_fast.analysis.reading import FEATURES, Reader, Report
from prescient_fast.analysis.running import inference, word_modules
from prescient_fast.analysis.stimuli import Stimuli
from prescient_fast.analysis.tokens import Splitter, Tokens, places
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.extract_to_host import Rows, to_host
from prescient_fast.ops.precision import at_least_fp32
from prescient_fast.ops.scoring import score_rows

BITS_PER_NAT = 1 / math.log(2)
CHUNK = {"cpu": 1 << 12, "cuda": 1 << 16}  # rows in one call to the output layer

Values = dict[str, np.ndarray]  # "surprisal", and any of "entropy", "surprisal_1" and so on


class Scorer:
    """Scores one text, a block at a time."""

    def __init__(
        self,
        model: LanguageModel,
        interventions: Iterable[Intervention] = (),
        tokenize: str = "auto",
        entropy: bool = False,
        future: bool = False,
        half: bool = False,
        batch_size: int | None = None,
    ) -> None:
        self.model, self.entropy, self.splitter = model, entropy, Splitter(model.vocabulary, tokenize)
        patches = prepare(model, self.splitter, interventions)
        self.modules = word_modules(model) if future else {}
        if future and not self.modules:
            raise UserError("+n surprisal needs a model with a +n word module, such as A or B")
        names = [FEATURES, *(name for name, _ in self.modules.values())]
        dtype = torch.bfloat16 if half else model.embedding.dtype
        self.reader = Reader(model, names, dtype, patches, half, batch_size)
        self.progress = Progress()
        self.tokens, self.unknown, self.bits = 0, 0, 0.0
        # What a continuous text needs from the blocks before.
        self.last_symbol = eos_symbol(patches, model.vocabulary.eos)[0]
        self.position = 0
        self.last_vectors: dict[int, Tensor] = {}

    def stream(self, stimuli: Stimuli) -> Iterator[tuple[Tokens, Values]]:
        results = (
            (tokens, self._measure(tokens, stimuli.continuous)) for tokens in self.splitter.blocks(stimuli)
        )
        for tokens, rows in to_host(results, self.reader.device):
            values = {name: nats.numpy().astype(np.float64) * BITS_PER_NAT for name, nats in rows.items()}
            self.tokens, self.unknown = self.tokens + len(tokens.ids), self.unknown + tokens.unknown.sum()
            self.bits += values["surprisal"].sum()
            self.progress.clear()
            if tokens.is_last:
                check_found(self.reader.patches)
            yield tokens, values

    def summary(self) -> str:
        perplexity = np.exp2(self.bits / self.tokens)
        return f"{self.tokens:,} tokens, {self.unknown:,} unknown; perplexity {perplexity:.2f}"

    def _measure(self, tokens: Tokens, continuous: bool) -> Rows:
        reader, symbols = self.reader, symbols_of(self.reader.patches, tokens)
        chosen, lengths, back = sort_sequences(symbols, tokens.sequences(continuous))
        symbols, positions = symbols[chosen], places(lengths)
        before = np.where(positions[:, None] == 0, self.last_symbol, np.roll(symbols, 1, 0))
        start = reader.end if self.position else reader.zeros
        if continuous:
            positions += self.position
            self.last_symbol, self.position = symbols[-1], positions[-1] + 1

        def report(done: float) -> None:  # reading the tokens counts as much as each output layer
            self.progress.advance(done * len(back) / len(chosen) / (2 + len(self.modules)))

        self.progress.expect(tokens)
        parts = []
        for span, rows, owners in reader.read(before, lengths, start, report):
            targets, bias = reader.on_device(symbols[span, 0]), self.model.output_bias
            part = self._nats(rows.pop(FEATURES), owners, bias, targets, self.entropy, report)
            for n, (name, own_bias) in self.modules.items():
                later = self._nats(
                    *self._delayed(rows.pop(name), owners, n), own_bias, targets, False, report
                )
                too_early = reader.on_device(positions[span] < n)
                part[f"surprisal_{n}"] = later["surprisal"].masked_fill(too_early, math.nan)
            parts.append(part)
        return {name: torch.cat([part[name] for part in parts])[reader.on_device(back)] for name in parts[0]}

    def _nats(
        self, rows: Tensor, owners: np.ndarray, bias: Tensor, targets: Tensor, entropy: bool, report: Report
    ) -> Rows:
        """Each of `targets` under the softmax of its owner's row."""
        weight, size = self.model.output_weight, CHUNK[self.reader.kind]
        used, which = map(self.reader.on_device, np.unique(owners, return_inverse=True))
        scores, logits, wide = [], [], at_least_fp32(weight.dtype)
        with inference(self.model, self.reader.half):
            for part in used.split(size):
                scores.append(score_rows(rows[part], weight, bias, entropy=entropy))
                report(len(part) * len(owners) / len(used))
            for part, words in zip(used[which].split(size), targets.split(size), strict=True):
                logits.append((rows[part].to(wide) * weight[words].to(rows.dtype)).sum(1) + bias[words])
        normalisers = torch.cat([part.log_normaliser for part in scores])[which]
        nats = {"surprisal": (normalisers - torch.cat(logits)).clamp(min=0)}
        return nats | ({"entropy": torch.cat([part.entropy for part in scores])[which]} if entropy else {})

    def _delayed(self, vectors: Tensor, owners: np.ndarray, n: int) -> tuple[Tensor, np.ndarray]:
        """Each token gets the vector from `n` tokens before it, which is the one that names its word."""
        vectors = torch.cat([self.last_vectors.get(n, vectors.new_zeros(n, vectors.shape[1])), vectors])
        owners = np.append(np.arange(n), owners + n)
        self.last_vectors[n] = vectors[self.reader.on_device(owners[len(owners) - n :])]
        return vectors, owners[: len(owners) - n]
