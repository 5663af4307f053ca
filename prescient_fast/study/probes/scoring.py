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
from prescient_fast.study.probes.sources import BASELINES
from prescient_fast.study.probes.subject import lstm_subject
from prescient_fast.study.probes.training import Probes, train_probes
from prescient_fast.study.probes.word_classes import ClassAccuracy
from prescient_fast.study.results import SPLITS, FutureWordsRow, Measured, Split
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
    horizon, eos = max(task.horizon for task in probes.modules), corpus.vocabulary.eos
    reseed(settings.seed, "sampled futures")
    with (
        progress("scoring probes", len(corpus.valid) + len(corpus.test)) as advance,
        scoring_precision(device),
    ):
        for split in SPLITS:
            text = getattr(corpus, split)
            stride = -(-len(text) // settings.evaluation.sampled_positions)
            for positions, states, targets in read_stream(
                sources.read, sources.zero_state, text, eos, device, horizon
            ):
                losses, choices, raw_cosines, centred_cosines = _measure(probes, states, targets)
                for sums, values in [(words, losses), (raw, raw_cosines), (centred, centred_cosines)]:
                    sums.add(split, positions, targets, values)
                if split == "valid":
                    accuracy.add(positions, choices)
                if settings.controls and subject.next_word and (chosen := positions % stride == 0).any():
                    rows = chosen.nonzero()[:, 0].to(device)
                    own, choices = sampled_forecast(subject, states, targets, rows, settings)
                    sampled.add(
                        split, positions[chosen], targets[rows], {t: x[rows] for t, x in losses.items()} | own
                    )
                    if split == "valid":
                        accuracy.add(positions[chosen], choices)
                advance(len(positions))

    first, *repeats = (
        {
            "future_words": [{"source": t.source, "n": t.distance, **words[t]} for t in words.tasks(repeat)],
            "sampled_words": [
                {"source": t.source, "n": t.distance, **sampled[t]} for t in sampled.tasks(repeat)
            ],
            "future_bags": [
                {"source": t.source, "window": t.distance, **raw[t], "centred": centred[t]}
                for t in raw.tasks(repeat)
            ],
            "word_classes": accuracy.rows(repeat),
        }
        for repeat in range(settings.repeats)
    )
    return first | {"repeats": repeats}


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
            axes = torch.stack([probes.modules[Task("constant", "bag", n)].out.bias for n in distances])[
                :, None
            ]
            rest, true_rest = (x - (x * axes).sum(-1, keepdim=True) * axes for x in (vectors, directions))
            both = torch.stack(
                [cosines(vectors, directions), cosines(rest, F.normalize(true_rest, dim=2))], 2
            )
            for task, (raw, centred) in zip(tasks, both.flatten(0, 1), strict=True):
                found[task] = raw, centred * (task.source != "constant")  # of which only rounding is left
    return [
        {t: found[t][at] for t in probes.modules if t.kind == kind} for kind in BASELINES for at in (0, 1)
    ]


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

    def tasks(self, repeat: int) -> list[Task]:
        return [task for task in self.series if task.repeat == repeat]

    def __getitem__(self, task: Task) -> Measured:
        return (self.tally.perplexities if task.kind == "word" else self.tally.means)(self.series.index(task))


def probe_layers(
    model: LanguageModel, suffix: str, corpus: Corpus, settings: Settings, checkpoint: Checkpoint
) -> list[FutureWordsRow]:
    """Word +1 from each layer of a second model, under names such as h1-myopic."""
    subject = replace(lstm_subject(model), words=())
    once = replace(settings, tuning=replace(settings.tuning, repeats=1))
    wanted = [Task(layer, "word", 1) for layer in subject.layers]
    probes = train_probes(subject, corpus, once, checkpoint, suffix, wanted.__contains__)
    return [
        row | {"source": row["source"] + suffix} for row in score_probes(probes, corpus, once)["future_words"]
    ]
