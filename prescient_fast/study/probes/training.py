"""Training every probe of a frozen model side by side. Each keeps its own best weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.config import FutureConfig, FutureKind
from prescient_fast.model.future import FutureModule
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.stream import Columns
from prescient_fast.study.initial import unigram_logits
from prescient_fast.study.probes.batched import Task
from prescient_fast.study.probes.objective import ProbeObjective
from prescient_fast.study.probes.sampled_vocabulary import SampledVocabulary
from prescient_fast.study.probes.sources import BASELINES, PROJECTED, WEIGHTED, Sources, calibrate
from prescient_fast.study.probes.subject import UNTRAINED, Subject
from prescient_fast.study.results import Curve
from prescient_fast.study.settings import Settings
from prescient_fast.training.batches import Batches, steps_for
from prescient_fast.training.checkpoint import Checkpoint, Saved
from prescient_fast.training.loop import History, held_out_columns, train
from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.seeds import reseed, seed_for

STOPPING_SHARE = 3  # a third of the future text is kept from the probes, to stop them early,
STOPPING_TOKENS = 2**15  # or this much if that is less
MOST_EPOCHS = 20  # so that even on a short text the first check comes before they overfit
ARORA_A = 1e-3  # in the weighted embedding, a word counts a / (a + its probability)


class Probes(NamedTuple):
    sources: Sources
    modules: dict[Task, FutureModule]  # the baselines and the repeats too
    curves: list[Curve]


def train_probes(
    subject: Subject,
    corpus: Corpus,
    settings: Settings,
    checkpoint: Checkpoint,
    trainings: Sequence[Sequence[Task]] = (),  # in place of the study's
    suffix: str = "",  # of the stages' names, for a second model in one run
) -> Probes:
    options, device = settings.probes, subject.embedding.device
    trainings = trainings or [_tasks(subject, settings, repeat) for repeat in range(settings.repeats)]
    batches, held_out, counts = _text(corpus, settings, device)
    vocabulary = SampledVocabulary(torch.from_numpy(counts), options.sampled_vocabulary, device)

    word_weights = torch.from_numpy(ARORA_A / (ARORA_A + counts / counts.sum())).to(subject.embedding)
    sources = Sources(subject, word_weights, options.context, {})
    names = list(dict.fromkeys(task.source for task in trainings[0]))
    # Stored, because another machine's eigenvectors may differ in sign from those the probes have learnt.
    stage = checkpoint.stage(f"calibration{suffix}")
    _, fitted = stage.once(partial(calibrate, sources, names, options.windows, batches))
    # Laid out alike whether fitted or read back, as a product's rounding depends on the layout.
    sources = sources._replace(
        fitted={key: x.contiguous().to(device, copy=True) for key, x in fitted.items()}
    )

    def fit(objective: ProbeObjective, stage: Checkpoint, seed: int) -> Saved:
        optimizer = Optimizer([Group(probe) for probe in objective.probes.values()], options)
        histories = train(objective, replace(batches, seed=seed), optimizer, stage, held_out)
        return Saved(histories, objective.state_dict())

    probes, new = Probes(sources, {}, []), partial(_new_probe, sources, unigram_logits(counts), settings)
    for repeat, tasks in enumerate(trainings):
        modules = {task: new(task) for task in tasks}
        objective = ProbeObjective(modules, sources, vocabulary, settings.dropout.future)
        stage = checkpoint.stage(f"probes{suffix} repeat {repeat}".removesuffix(" repeat 0"))
        histories, weights = stage.once(partial(fit, objective, stage, batches.seed + repeat))
        objective.requires_grad_(False).eval().load_state_dict(weights)
        probes.modules.update(modules)
        probes.curves.extend(map(_curve, tasks, histories) if repeat == 0 else ())
    for task in dict.fromkeys(task._replace(source=BASELINES[task.kind]) for task in trainings[0]):
        probes.modules[task] = new(task)
    return probes


def with_probes(model: LanguageModel, probes: Probes, settings: Settings) -> LanguageModel:
    """The model as it is saved: with the word probes of the layer that A and B read."""
    layer, hidden = min(settings.tuning.layer, len(model.layers)), settings.probes.hidden_size
    futures = [FutureConfig("word", n, layer, hidden) for n in sorted(settings.probes.distances)]
    return model.with_heads({f: probes.modules[Task(f"h{layer}", "word", f.distance)] for f in futures})


def _tasks(subject: Subject, settings: Settings, repeat: int) -> list[Task]:
    """A repeat has only the tasks that a verdict rests on."""
    targets: list[tuple[FutureKind, int]] = [("word", n) for n in settings.probes.distances]
    targets += [("bag", window) for window in settings.probes.windows]
    wanted = dict.fromkeys([*subject.layers, WEIGHTED], targets)
    if settings.controls:
        wanted |= dict.fromkeys([*(() if repeat else subject.cells), "embedding"], targets)
        for suffix in [UNTRAINED] * bool(subject.untrained) + [PROJECTED] * subject.projected:
            wanted |= {layer + suffix: [("word", 1)] if repeat else targets for layer in subject.layers}
    return [Task(source, *target, repeat) for source, own in wanted.items() for target in own]


def _text(corpus: Corpus, settings: Settings, device: torch.device) -> tuple[Batches, Columns, np.ndarray]:
    """Batches of the training text and the future text in proportion, text to stop on, and word counts."""
    size, length = settings.recipe.batch_size, settings.recipe.sequence_length
    future, stopping = np.split(corpus.future, [-min(len(corpus.future) // STOPPING_SHARE, STOPPING_TOKENS)])
    tokens = len(future) + len(corpus.train)
    columns = round(size * len(future) / tokens)
    steps = min(settings.probes.steps, steps_for(MOST_EPOCHS, tokens, size, length))
    parts = [(future, columns), (corpus.train, size - columns)]
    return (
        Batches(parts, length, steps, seed_for(settings.seed, "batches")),
        held_out_columns(stopping[: settings.evaluation.check_tokens], corpus.vocabulary.eos, size, device),
        corpus.counts + np.bincount(future, minlength=len(corpus.counts)),
    )


@torch.no_grad()
def _new_probe(sources: Sources, unigram: Tensor, settings: Settings, task: Task) -> FutureModule:
    """One that names words starts as the unigram model, which is therefore a probe that is never trained."""
    reseed(settings.seed, "probe", *task)
    subject, scale = sources.subject, sources.fitted.get(f"scale {task.source}", torch.ones(1))
    words, width = subject.output_weight.shape if task.kind == "word" else (None, subject.embedding.shape[1])
    probe = FutureModule(len(scale), settings.probes.hidden_size, width, words)
    probe.scale.copy_(scale)
    probe.start_as(unigram)
    if task.source == "constant":
        probe.out.weight.zero_()
        probe.out.bias.copy_(sources.fitted[f"constant {task.distance}"])
    return probe.to(subject.embedding.device)


def _curve(task: Task, history: History) -> Curve:
    target = f"+{task.distance}" if task.kind == "word" else f"window {task.distance}"
    return {"name": f"{task.source} {target}", "kind": task.kind, **history}
