"""All that probes read: a model's states and their controls. results.py explains the names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.model.stream import Carried
from prescient_fast.study.probes.batched import window_directions
from prescient_fast.study.probes.subject import Reader, Subject
from prescient_fast.training.batches import Batches
from prescient_fast.training.checkpoint import Saved

WEIGHTED, PROJECTED = "weighted-embedding", "-projected"
BASELINES = {"word": "unigram", "bag": "constant"}  # probes that are never trained, and ignore their source
SAMPLE_TOKENS = 2**14


class Sources(NamedTuple):
    subject: Subject
    word_weights: Tensor  # (vocabulary,), of the weighted embedding
    context: int  # its length in words
    # "projection NAME" makes a source, "scale NAME" brings each of its units to about unit size, and
    # "constant WINDOW" is the one vector with the best mean cosine.
    fitted: Mapping[str, Tensor]

    @property
    def readers(self) -> list[Reader]:
        return [reader for reader in (self.subject.reader, self.subject.untrained) if reader is not None]

    def zero_state(self, batch: int) -> Carried:
        state = {name: x for reader in self.readers for name, x in reader.zero_state(batch).items()}
        return state | {WEIGHTED: self.word_weights.new_zeros(batch, self.context - 1, dtype=torch.int64)}

    @torch.no_grad()
    def read(self, tokens: Tensor, state: Carried) -> tuple[dict[str, Tensor], Carried]:
        embedding, words = self.subject.embedding, torch.cat([state[WEIGHTED], tokens.T], 1)
        contexts = words.T.unfold(0, self.context, 1).flatten(0, 1)
        weights = self.word_weights[contexts] / self.context
        weighted = F.embedding_bag(contexts, embedding, mode="sum", per_sample_weights=weights)
        found = {"embedding": F.embedding(tokens, embedding), WEIGHTED: weighted.unflatten(0, tokens.shape)}
        found |= dict.fromkeys(BASELINES.values(), found[WEIGHTED][..., :1])
        after = {WEIGHTED: words[:, len(tokens) :]}
        for reader in self.readers:
            states, carried = reader.read(tokens, state)
            found, after = found | states, after | carried
        for key in filter(lambda key: key.startswith("projection "), self.fitted):
            name = key.removeprefix("projection ")
            found[name] = found[name.removesuffix(PROJECTED)] @ self.fitted[key]
        return found, after


def calibrate(sources: Sources, names: Sequence[str], windows: Sequence[int], batches: Batches) -> Saved:
    """`Sources.fitted`, from a sample of the text."""
    subject, horizon, fitted = sources.subject, max(windows), {}
    (sample,) = replace(batches, length=-(-SAMPLE_TOKENS // batches.batch_size)).windows(range(1), horizon)
    tokens = torch.from_numpy(sample).to(subject.embedding.device)
    found, _ = sources.read(tokens[:-horizon], sources.zero_state(batches.batch_size))
    narrowest = min(found[layer].shape[2] for layer in subject.layers)
    for name in names:
        x = found[name.removesuffix(PROJECTED)].flatten(0, 1).float()
        if name == WEIGHTED:
            common = _principal_axes(x, 1)
            fitted[f"projection {name}"] = torch.eye(len(common), device=x.device) - common @ common.T
        elif name.endswith(PROJECTED):
            fitted[f"projection {name}"] = _principal_axes(x - x.mean(0), narrowest)
        x = x @ fitted[f"projection {name}"] if f"projection {name}" in fitted else x
        sizes = x.square().mean(0).sqrt()  # floored, so that a dead unit's noise is not blown up
        fitted[f"scale {name}"] = 1 / sizes.clamp(min=max(sizes.median().item() / 2, 1e-6))
    directions = window_directions(tokens[1:].unfold(0, horizon, 1).flatten(0, 1), windows, subject.embedding)
    constants = zip(windows, F.normalize(directions.mean(1)), strict=True)
    return Saved(None, fitted | {f"constant {window}": vector for window, vector in constants})


def _principal_axes(x: Tensor, count: int) -> Tensor:
    """(width, count), the strongest last."""
    return torch.linalg.eigh((x.T @ x).cpu().double()).eigenvectors[:, -count:].to(x)
