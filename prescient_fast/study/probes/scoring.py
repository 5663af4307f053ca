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
from prescient_fast.study.probes.batched import Task, cosines, run_probes, window_directions
from prescient_fast.study.probes.forecast import sampled_forecast
from prescient_fast.study.probes.subject import lstm_subject
from prescient_fast.study.probes.training import Probes, train_probes
from prescient_fast.study.probes.word_classes import ClassAccuracy
from prescient_fast.study.results import SPLITS, FutureWordsRow
from prescient_fast.study.settings import Settings
from prescient_fast.study.tally import Tally
from prescient_fast.training.checkpoint import Checkpoint
from prescient_fast.training.precision import scoring_precision
from prescient_fast.training.progress import progress
from prescient_fast.training.seeds import reseed

SECTIONS = ("future_words", "sampled_words", "future_bags", "word_classes")


@torch.no_grad()
def score_probes(probes: Probes, corpus: Corpus, settings: Settings) -> dict[str, Any]:
    """A run's `SECTIONS`, and its `repeats` of them."""
    sources, subject, device = probes.sources, probes.sources.subject, probes.sources.word_weights.device
    words, bags = ([task for task in probes.modules if task.kind == kind] for kind in ("word", "bag"))
    distances = settings.probes.distances if settings.controls and subject.next_word else ()
    forecasts = [Task("sampled", "word", n) for n in distances]
    sampled = [*words, *forecasts] if forecasts else []
    word_sums, sampled_sums, raw, centred = (
        Tally(len(t), corpus.articles) for t in (words, sampled, bags, bags)
    )
    accuracy = ClassAccuracy(corpus.valid, subject.words, device) if subject.words else None
    horizon, samples = max(task.horizon for task in probes.modules), settings.evaluation.samples
    reseed(settings.seed, "sampled futures")

    with (
        progress("scoring probes", len(corpus.valid) + len(corpus.test)) as advance,
        scoring_precision(device),
    ):
        for split in SPLITS:
            text = getattr(corpus, split)
            stride = -(-len(text) // settings.evaluation.sampled_positions)
            stream = read_stream(
                sources.read, sources.zero_state, text, corpus.vocabulary.eos, device, horizon
            )
            for positions, states, targets in stream:
                measured = _measure(probes, states, targets)
                losses, choices = (torch.stack([measured[task][at] for task in words]) for at in (0, 1))
                word_sums.add(split, positions, losses, _counted(words, targets))
                if accuracy and split == "valid":
                    accuracy.add(words, positions, choices)
                for at, tally in enumerate([raw, centred] if bags else []):
                    tally.add(
                        split,
                        positions,
                        torch.stack([measured[t][at] for t in bags]),
                        _counted(bags, targets),
                    )

                if forecasts and len(picked := (positions % stride == 0).nonzero()[:, 0]):
                    there = {
                        name: states[name][picked]
                        for name in {*subject.reader.zero_state(1), str(subject.next_word)}
                    }
                    own = sampled_forecast(subject, there, targets[picked], max(distances), samples)
                    own_losses, own_choices = (x[[n - 1 for n in distances]] for x in own)
                    both = torch.cat([losses[:, picked], own_losses])
                    sampled_sums.add(split, positions[picked], both, _counted(sampled, targets[picked]))
                    if accuracy and split == "valid":
                        accuracy.add(forecasts, positions[picked], own_choices)
                advance(len(positions))

    trainings: list[dict[str, Any]] = [{name: [] for name in SECTIONS} for _ in range(settings.repeats)]
    for section, tasks, tally in [
        ("future_words", words, word_sums),
        ("sampled_words", sampled, sampled_sums),
    ]:
        for at, (source, _, n, repeat) in enumerate(tasks):
            trainings[repeat][section].append({"source": source, "n": n, **tally.perplexities(at)})
    for at, (source, _, window, repeat) in enumerate(bags):
        row = {"source": source, "window": window, **raw.means(at), "centred": centred.means(at)}
        trainings[repeat]["future_bags"].append(row)
    for task in [*words, *forecasts] if accuracy else ():
        trainings[task.repeat]["word_classes"] += accuracy.rows(task) if accuracy else []
    return trainings[0] | {"repeats": trainings[1:]}


def _measure(
    probes: Probes, states: Mapping[str, Tensor], targets: Tensor
) -> dict[Task, tuple[Tensor, Tensor]]:
    """By row: a word probe's loss and first choice, or a bag probe's cosine, raw and centred."""
    subject, measured = probes.sources.subject, {}
    for kind, distances, tasks, vectors in run_probes(probes.modules, states):
        if kind == "word":
            for task, x in zip(tasks, vectors.flatten(0, 1), strict=True):
                bias = probes.modules[task].bias
                scores = score_rows(x, subject.output_weight, bias, targets[:, task.distance], choice=True)
                measured[task] = scores.loss, scores.choice
            continue
        directions = window_directions(targets, distances, subject.embedding)
        axes = torch.stack([probes.modules[Task("constant", "bag", n)].out.bias for n in distances])[:, None]
        rest, true_rest = (x - (x * axes).sum(-1, keepdim=True) * axes for x in (vectors, directions))
        raw, centred = cosines(vectors, directions), cosines(rest, F.normalize(true_rest, dim=2))
        for task, ours, rests in zip(tasks, raw.flatten(0, 1), centred.flatten(0, 1), strict=True):
            # Of the constant vector only rounding errors are left.
            measured[task] = ours, torch.zeros_like(rests) if task.source == "constant" else rests
    return measured


def _counted(tasks: list[Task], targets: Tensor) -> Tensor:
    """(tasks, rows): whether all that a task predicts lies within the text."""
    return targets.T[[task.horizon - 1 for task in tasks]] >= 0


def probe_layers(
    model: LanguageModel, suffix: str, corpus: Corpus, settings: Settings, checkpoint: Checkpoint
) -> list[FutureWordsRow]:
    """Word +1 from each layer of a second model, under names such as h1-myopic."""
    subject = replace(lstm_subject(model), words=None)
    once = replace(settings, tuning=replace(settings.tuning, repeats=1))
    wanted = [Task(layer, "word", 1) for layer in subject.layers]
    probes = train_probes(subject, corpus, once, checkpoint, suffix, wanted.__contains__)
    return [
        row | {"source": row["source"] + suffix} for row in score_probes(probes, corpus, once)["future_words"]
    ]
