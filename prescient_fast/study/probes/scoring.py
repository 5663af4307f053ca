"""Tables 1 and 2 and their controls, from one reading of each split."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.stream import read_stream
from prescient_fast.ops.scoring import score_rows
from prescient_fast.study.probes.batched import ByTask, Task, cosines, run_probes, window_directions
from prescient_fast.study.probes.forecast import sampled_forecast
from prescient_fast.study.probes.subject import lstm_subject
from prescient_fast.study.probes.training import Probes, train_probes
from prescient_fast.study.probes.word_classes import ClassAccuracy
from prescient_fast.study.results import SPLITS, FutureWordsRow, Split
from prescient_fast.study.settings import Settings
from prescient_fast.study.tally import Tally
from prescient_fast.training.checkpoint import Checkpoint
from prescient_fast.training.precision import scoring_precision
from prescient_fast.training.progress import progress
from prescient_fast.training.seeds import reseed


@torch.no_grad()
def score_probes(probes: Probes, corpus: Corpus, settings: Settings) -> dict[str, Any]:
    """The sections of a `Run` that Tables 1 and 2 fill, and its `repeats` of them."""
    sources, subject, device = probes.sources, probes.sources.subject, probes.sources.word_weights.device
    words, sampled, raw, centred = (_Sums(corpus) for _ in range(4))
    accuracy = ClassAccuracy(corpus.valid, subject.words, device)
    horizon, tokens = max(task.horizon for task in probes.modules), len(corpus.valid) + len(corpus.test)
    reseed(settings.seed, "sampled futures")
    with progress("scoring probes", tokens) as advance, scoring_precision(device):
        for split in SPLITS:
            text, eos = getattr(corpus, split), corpus.vocabulary.eos
            stride = -(-len(text) // settings.evaluation.sampled_positions)
            stream = read_stream(sources.read, sources.zero_state, text, eos, device, horizon)
            for positions, states, targets in stream:
                losses, choices, raw_cosines, centred_cosines = _measure(probes, states, targets)
                for sums, values in [(words, losses), (raw, raw_cosines), (centred, centred_cosines)]:
                    sums.add(split, positions, targets, values)
                accuracy.add(positions, choices if split == "valid" else {})
                if settings.controls and subject.next_word and (chosen := positions % stride == 0).any():
                    rows = chosen.nonzero()[:, 0].to(device)
                    own, choices = sampled_forecast(subject, states, targets, rows, settings)
                    losses = {task: values[rows] for task, values in losses.items()} | own
                    sampled.add(split, positions[chosen], targets[rows], losses)
                    accuracy.add(positions[chosen], choices if split == "valid" else {})
                advance(len(positions))

    trainings = []
    for repeat in range(1 + max(task.repeat for task in probes.modules)):
        bags = zip(raw.rows(repeat), centred.rows(repeat, labelled=False), strict=True)
        found = {"future_words": words.rows(repeat), "sampled_words": sampled.rows(repeat)}
        found["future_bags"] = [row | {"centred": rest} for row, rest in bags]
        trainings.append(found | {"word_classes": accuracy.rows(repeat)})
    return trainings[0] | {"repeats": trainings[1:]}


def _measure(probes: Probes, states: Mapping[str, Tensor], targets: Tensor) -> list[ByTask]:
    """The word probes' losses and first choices, and the bag probes' cosines, raw and centred."""
    subject, found = probes.sources.subject, {}
    for distances, tasks, vectors in run_probes(probes.modules, states):
        if tasks[0].kind == "word":
            for task, x in zip(tasks, vectors.flatten(0, 1), strict=True):
                bias = probes.modules[task].bias
                scores = score_rows(x, subject.output_weight, bias, targets[:, task.distance], choice=True)
                found[task] = scores.loss, scores.choice
        else:
            directions = window_directions(targets, distances, subject.embedding)
            axes = torch.stack([probes.sources.fitted[f"constant {n}"] for n in distances])[:, None]
            rest, true_rest = (x - (x * axes).sum(-1, keepdim=True) * axes for x in (vectors, directions))
            raw, centred = cosines(vectors, directions), cosines(rest, F.normalize(true_rest, dim=2))
            for task, first, second in zip(tasks, raw.flatten(0, 1), centred.flatten(0, 1), strict=True):
                found[task] = first, second * (task.source != "constant")  # of which only rounding is left
    kinds = ([task for task in probes.modules if task.kind == kind] for kind in ("word", "bag"))
    return [{task: found[task][at] for task in tasks} for tasks in kinds for at in (0, 1)]


class _Sums:
    """A `Tally` by task, of the positions whose targets all lie within the text."""

    def __init__(self, corpus: Corpus) -> None:
        self.articles, self.series = corpus.articles, list[Task]()

    def add(self, split: Split, positions: Tensor, targets: Tensor, values: ByTask) -> None:
        if not self.series:
            self.series, self.tally = list(values), Tally(len(values), self.articles)
        if values:
            counted = targets.T[[task.horizon - 1 for task in values]] >= 0
            self.tally.add(split, positions, torch.stack(list(values.values())), counted)

    def rows(self, repeat: int, labelled: bool = True) -> list[dict[str, Any]]:
        rows = []
        for at, (source, kind, distance, own_repeat) in enumerate(self.series):
            if own_repeat == repeat:
                key, figures = (
                    ("n", self.tally.perplexities) if kind == "word" else ("window", self.tally.means)
                )
                rows.append(({"source": source, key: distance} if labelled else {}) | figures(at))
        return rows


def probe_layers(
    model: LanguageModel, suffix: str, corpus: Corpus, settings: Settings, checkpoint: Checkpoint
) -> list[FutureWordsRow]:
    """Word +1 from each layer of a second model, under names such as h1-myopic."""
    subject = replace(lstm_subject(model), words=())
    tasks = [Task(layer, "word", 1) for layer in subject.layers]
    probes = train_probes(subject, corpus, settings, checkpoint, [tasks], suffix)
    rows = score_probes(probes, corpus, settings)["future_words"]
    return [row | {"source": row["source"] + suffix} for row in rows if row["source"] in subject.layers]
