"""Tables 1 and 2 and their controls, from one reading of each split."""

from typing import TypedDict

import torch
from torch import Tensor

from prescient_fast.nn.losses import FutureBag, bag_cosines
from prescient_fast.ops.head import IGNORE
from prescient_fast.study.evaluation.class_accuracy import ClassAccuracy
from prescient_fast.study.evaluation.reading import Tally, first_choices, read_stream, word_losses
from prescient_fast.study.evaluation.rollouts import sampled_futures
from prescient_fast.study.experiments.heads import Baseline, Probe
from prescient_fast.study.experiments.probes import Probes
from prescient_fast.study.experiments.sources import Rows
from prescient_fast.study.results import SPLITS, FutureBagRow, FutureWordsRow, Split, WordClassRow
from prescient_fast.study.training.lab import Lab


class ProbeScores(TypedDict):
    future_words: list[FutureWordsRow]
    sampled_words: list[FutureWordsRow]
    future_bags: list[FutureBagRow]
    word_classes: list[WordClassRow]


@torch.no_grad()
def score_probes(probes: Probes, lab: Lab) -> ProbeScores:
    """States are read in fp32; on a GPU the probes themselves compute in bf16, as they were trained."""
    words, bags = WordScores(probes, lab), BagScores(probes, lab)
    horizon = max(probe.horizon for probe in probes.trained)
    lab.reseed("sampled futures")
    with lab.progress("scoring probes", len(lab.corpus.valid) + len(lab.corpus.test)) as advance:
        for split in SPLITS:
            for positions, rows in read_stream(probes.sources, getattr(lab.corpus, split), horizon):
                with lab.team.half_precision():
                    words.add(split, positions, rows)
                    bags.add(split, positions, rows)
                advance(len(positions))
    return ProbeScores(
        future_words=words.rows(),
        sampled_words=words.sampled_rows() if lab.settings.controls else [],
        future_bags=bags.rows(),
        word_classes=words.accuracy.rows(),
    )


class WordScores:
    def __init__(self, probes: Probes, lab: Lab) -> None:
        self.model, self.settings, self.corpus = probes.sources.model, lab.settings, lab.corpus
        self.heads = _heads(probes, "word")
        self.distances = list(self.settings.probes.distances)
        self.series = [(head.source, head.distance) for head in self.heads]
        self.series += [("sampled", n) for n in self.distances]
        self.everywhere = Tally(len(self.heads), self.corpus.articles)
        self.where_sampled = Tally(len(self.series), self.corpus.articles)
        self.accuracy = ClassAccuracy(self.corpus.valid, self.model.vocabulary.words)

    def add(self, split: Split, positions: Tensor, rows: Rows) -> None:
        by_head = []
        for head in self.heads:
            ((_, term),) = head(rows, self.model)
            by_head.append(word_losses(term, self.model.output_weight))
            if split == "valid":
                self.accuracy.add(
                    head.source, head.distance, positions, first_choices(term, self.model.output_weight)
                )
        losses, counted = torch.stack(by_head), rows.targets.T[[n for _, n in self.series]] != IGNORE
        self.everywhere.add(split, positions, losses, counted[: len(self.heads)])

        stride = -(-len(getattr(self.corpus, split)) // self.settings.evaluation.sampled_positions)
        picked = (positions % stride == 0).nonzero()[:, 0]
        if not self.settings.controls or not len(picked):
            return
        samples = self.settings.evaluation.samples
        sampled, choices = sampled_futures(self.model, rows.take(picked), max(self.distances), samples)
        losses = torch.cat([losses[:, picked], sampled[[n - 1 for n in self.distances]]])
        self.where_sampled.add(split, positions[picked], losses, counted[:, picked])
        for n in self.distances if split == "valid" else ():
            self.accuracy.add("sampled", n, positions[picked], choices[n - 1])

    def rows(self) -> list[FutureWordsRow]:
        return self._rows(self.everywhere, len(self.heads))

    def sampled_rows(self) -> list[FutureWordsRow]:
        return self._rows(self.where_sampled, len(self.series))

    def _rows(self, tally: Tally, count: int) -> list[FutureWordsRow]:
        return [
            {"source": source, "n": n, **tally.perplexities(at)}
            for at, (source, n) in enumerate(self.series[:count])
        ]


class BagScores:
    def __init__(self, probes: Probes, lab: Lab) -> None:
        self.model, self.heads = probes.sources.model, _heads(probes, "bag")
        self.raw, self.centred = (Tally(len(self.heads), lab.corpus.articles) for _ in range(2))
        self.axes = {head.distance: head.vector for head in probes.baselines if head.kind == "bag"}
        self.embeddings = {window: _without(axis, self.model.embedding) for window, axis in self.axes.items()}

    def add(self, split: Split, positions: Tensor, rows: Rows) -> None:
        raw, centred, counted = [], [], []
        for head in self.heads:
            ((_, bag),) = head(rows, self.model)
            raw.append(bag_cosines(bag, self.model.embedding))
            rest = FutureBag(_without(self.axes[head.distance], bag.input), bag.target)
            # Of the constant vector only rounding errors are left.
            centred.append(bag_cosines(rest, self.embeddings[head.distance]) * isinstance(head, Probe))
            counted.append(bag.target[:, -1] != IGNORE)
        self.raw.add(split, positions, torch.stack(raw), torch.stack(counted))
        self.centred.add(split, positions, torch.stack(centred), torch.stack(counted))

    def rows(self) -> list[FutureBagRow]:
        return [
            {
                "source": head.source,
                "window": head.distance,
                **self.raw.means(at),
                "centred": self.centred.means(at),
            }
            for at, head in enumerate(self.heads)
        ]


def _heads(probes: Probes, kind: str) -> list[Probe | Baseline]:
    heads: list[Probe | Baseline] = [*probes.trained, *probes.baselines]
    return [head for head in heads if head.kind == kind]


def _without(axis: Tensor, vectors: Tensor) -> Tensor:
    """`vectors` less their parts along the unit vector `axis`."""
    return vectors - (vectors * axis).sum(1, keepdim=True) * axis
