"""Small networks on a frozen model's rows, and the experiment that trains many of them in one pass."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor, nn

from prescient_fast.model.config import FutureKind
from prescient_fast.model.future import FutureModule, Predictor
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.stream import Carried
from prescient_fast.nn.losses import FutureBag, FutureWords, joint_loss
from prescient_fast.study.experiments.sources import Rows, Sources, last_layer
from prescient_fast.study.training.loop import Experiment, Losses
from prescient_fast.study.training.optimiser import Member

Term = FutureWords | FutureBag


def future_term(
    kind: FutureKind, distance: int, vectors: Tensor, targets: Tensor, bias: Tensor | None, embedding: Tensor
) -> Term:
    """The loss of `vectors` against `targets`, whose last dimension runs from the next word on."""
    if kind == "word":
        return FutureWords(vectors, targets[..., distance], bias)
    return FutureBag(vectors, targets[..., :distance], embedding)


def horizon_of(kind: FutureKind, distance: int) -> int:
    return distance + 1 if kind == "word" else distance


class Head(nn.Module):
    """Called on rows and the frozen model, it gives (weight, term) pairs. It is judged by the first."""

    reads: tuple[str, ...]
    horizon: int = 1


class Probe(Head):
    def __init__(
        self, source: str, kind: FutureKind, distance: int, module: FutureModule, dropout: float
    ) -> None:
        super().__init__()
        self.source, self.kind, self.distance, self.module, self.dropout = (
            source,
            kind,
            distance,
            module,
            dropout,
        )
        self.reads, self.horizon = (source,), horizon_of(kind, distance)

    def forward(self, rows: Rows, model: LanguageModel) -> list[tuple[float, Term]]:
        vectors = self.module(rows.sources[self.source], self.dropout)
        term = future_term(self.kind, self.distance, vectors, rows.targets, self.module.bias, model.embedding)
        return [(1.0, term)]


class Baseline(Head):
    """A probe that reads nothing: one vector, and for words one bias, at every position."""

    def __init__(
        self, source: str, kind: FutureKind, distance: int, vector: Tensor, bias: Tensor | None
    ) -> None:
        super().__init__()
        self.source, self.kind, self.distance, self.vector, self.bias = source, kind, distance, vector, bias
        self.reads, self.horizon = (), horizon_of(kind, distance)

    def forward(self, rows: Rows, model: LanguageModel) -> list[tuple[float, Term]]:
        vectors = self.vector.repeat(len(rows.targets), 1)
        return [
            (1.0, future_term(self.kind, self.distance, vectors, rows.targets, self.bias, model.embedding))
        ]


class OwnOutput(Head):
    """The frozen model's own next word."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.reads = (last_layer(model),)

    def forward(self, rows: Rows, model: LanguageModel) -> list[tuple[float, Term]]:
        return [(1.0, FutureWords(rows.sources[self.reads[0]], rows.targets[:, 0], model.output_bias))]


class PredictorHead(Head):
    """Model B and its controls: the next word from the last layer beside a probe's vector, if it has one."""

    def __init__(
        self, last: str, predictor: Predictor, probe: Probe | None, future_weight: float, dropout: float
    ) -> None:
        super().__init__()
        self.predictor, self.probe, self.future_weight, self.dropout = (
            predictor,
            probe,
            future_weight,
            dropout,
        )
        self.reads = (last, *probe.reads) if probe else (last,)
        self.horizon = probe.horizon if probe else 1

    def forward(self, rows: Rows, model: LanguageModel) -> list[tuple[float, Term]]:
        future = self.probe(rows, model)[0][1] if self.probe else None
        features = self.predictor(rows.sources[self.reads[0]], future.input if future else None, self.dropout)
        terms: list[tuple[float, Term]] = [
            (1.0, FutureWords(features, rows.targets[:, 0], model.output_bias))
        ]
        if future and self.future_weight and self.training:
            terms.append((self.future_weight, future))
        return terms


def sources_for(heads: Sequence[Head], model: LanguageModel) -> Sources:
    return Sources(model, sorted({name for head in heads for name in head.reads}))


class FrozenModel(Experiment):
    """Heads side by side. They share one reading of the text and one pass through the output layer."""

    def __init__(self, sources: Sources, members: Sequence[Member]) -> None:
        super().__init__()
        self.sources, self.members = sources, list(members)
        self.heads = nn.ModuleList(member.module for member in members)
        self.horizon = max(cast(Head, head).horizon for head in self.heads)

    def zero_state(self, batch: int) -> Carried:
        return self.sources.zero_state(batch)

    def forward(self, window: Tensor, state: Carried) -> Losses:
        model = self.sources.model
        rows, state = self.sources.rows(window, self.horizon, state)
        by_head = [head(rows, model) for head in self.heads]
        firsts_first = [terms[0] for terms in by_head] + [term for terms in by_head for term in terms[1:]]
        weights, terms = zip(*firsts_first, strict=True)
        total, parts = joint_loss(terms, weights, model.output_weight)
        return Losses(total, parts[: len(self.heads)], state)
