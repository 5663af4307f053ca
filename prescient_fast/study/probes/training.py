"""Training every probe of a frozen model side by side. Each keeps its own best weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.config import FutureConfig
from prescient_fast.model.future import FutureModule
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.initial import unigram_logits
from prescient_fast.study.probes.batched import Task
from prescient_fast.study.probes.objective import ProbeObjective
from prescient_fast.study.probes.sampled_vocabulary import SampledVocabulary
from prescient_fast.study.probes.sources import ARORA_A, BASELINES, WEIGHTED, Sources, calibrate, source_names
from prescient_fast.study.probes.subject import Subject
from prescient_fast.study.results import Curve
from prescient_fast.study.settings import Settings
from prescient_fast.training.batches import Batches, steps_for
from prescient_fast.training.checkpoint import Checkpoint, Saved
from prescient_fast.training.loop import held_out_columns, train
from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.seeds import reseed, seed_for

STOPPING_SHARE = 3  # a third of the future text is kept from the probes, to stop them early,
STOPPING_TOKENS = 2**15  # or this much if that is less
MOST_EPOCHS = 20  # so that even on a short text the first check comes before they overfit
SAMPLE_TOKENS = 2**14  # for the calibration


class Probes(NamedTuple):
    sources: Sources
    modules: dict[Task, FutureModule]  # the baselines and the repeats too
    curves: list[Curve]


def train_probes(
    subject: Subject,
    corpus: Corpus,
    settings: Settings,
    checkpoint: Checkpoint,
    suffix: str = "",  # of the stages' names, for a second model in one run
    only: Callable[[Task], bool] = lambda _: True,
) -> Probes:
    """They train on the training text and the future text, in proportion."""
    options, recipe, device = settings.probes, settings.recipe, subject.embedding.device
    future, stopping = np.split(corpus.future, [-min(len(corpus.future) // STOPPING_SHARE, STOPPING_TOKENS)])
    tokens, shape = len(future) + len(corpus.train), (recipe.batch_size, recipe.sequence_length)
    steps, seed = (
        min(options.steps, steps_for(MOST_EPOCHS, tokens, *shape)),
        seed_for(settings.seed, "batches"),
    )
    batches = Batches.mixed(future, corpus.train, len(corpus.train) / tokens, *shape, steps, seed)
    stopping = stopping[: settings.evaluation.check_tokens]
    held_out = held_out_columns(stopping, corpus.vocabulary.eos, recipe.batch_size, device)
    counts = corpus.counts + np.bincount(future, minlength=len(corpus.counts))
    vocabulary = SampledVocabulary(torch.from_numpy(counts), options.sampled_vocabulary, device)
    unigram = unigram_logits(counts)

    tasks = list(filter(only, _tasks(subject, settings)))
    names = list(dict.fromkeys(task.source for task in tasks))
    word_weights = torch.from_numpy(ARORA_A / (ARORA_A + counts / counts.sum())).to(subject.embedding)
    sources = Sources(subject, word_weights, options.context, {})
    sample = replace(batches, length=-(-SAMPLE_TOKENS // recipe.batch_size)).windows(
        range(1), max(options.windows)
    )
    # Stored, because another machine's eigenvectors may differ in sign from those the probes have learnt.
    saved = checkpoint.stage(f"calibration{suffix}").once(
        lambda: Saved(
            None, calibrate(sources, names, options.windows, torch.from_numpy(sample[0]).to(device))
        )
    )
    # Laid out alike whether fitted or read back, as a product's rounding depends on the layout.
    fitted = {key: value.contiguous().to(device, copy=True) for key, value in saved.tensors.items()}
    projections = {name: fitted[key] for name in names if (key := f"projection {name}") in fitted}
    sources = sources._replace(projections=projections)

    @torch.no_grad()
    def new_probe(task: Task) -> FutureModule:
        reseed(settings.seed, "probe", *task)
        scale = fitted.get(f"scale {task.source}", torch.ones(1))
        words, width = (subject.output_weight if task.kind == "word" else subject.embedding).shape
        probe = FutureModule(len(scale), options.hidden_size, width, words if task.kind == "word" else None)
        probe.scale.copy_(scale)
        if task.kind == "word":
            probe.start_as(unigram)
        elif task.source == "constant":
            probe.out.weight.zero_()
            probe.out.bias.copy_(fitted[f"constant {task.distance}"])
        return probe.to(device)

    def fit(objective: ProbeObjective, stage: Checkpoint, repeat: int) -> Saved:
        optimizer = Optimizer([Group(probe) for probe in objective.probes.values()], options)
        histories = train(objective, replace(batches, seed=seed + repeat), optimizer, stage, held_out)
        return Saved(histories, objective.state_dict())

    probes = Probes(sources, {}, [])
    for repeat in range(settings.repeats):
        chosen = [task._replace(repeat=repeat) for task in tasks if not repeat or _is_judged(task, subject)]
        objective = ProbeObjective(
            {t: new_probe(t) for t in chosen}, sources, vocabulary, settings.dropout.future
        )
        stage = checkpoint.stage(f"probes{suffix}" + (f" repeat {repeat}" if repeat else ""))
        histories, weights = stage.once(partial(fit, objective, stage, repeat))
        objective.requires_grad_(False).eval().load_state_dict(weights)
        probes.modules.update(objective.probes)
        for task, history in zip(chosen, histories, strict=True) if not repeat else ():
            target = f"+{task.distance}" if task.kind == "word" else f"window {task.distance}"
            probes.curves.append({"name": f"{task.source} {target}", "kind": task.kind, **history})
    baselines = dict.fromkeys(task._replace(source=BASELINES[task.kind]) for task in tasks)
    probes.modules.update({task: new_probe(task) for task in filter(only, baselines)})
    return probes


def with_probes(model: LanguageModel, probes: Probes, settings: Settings) -> LanguageModel:
    """The model as it is saved: with the word probes of the layer that A and B read."""
    layer, hidden = min(settings.tuning.layer, len(model.layers)), settings.probes.hidden_size
    futures = [FutureConfig("word", n, layer, hidden) for n in sorted(settings.probes.distances)]
    return model.with_heads({f: probes.modules[Task(f"h{layer}", "word", f.distance)] for f in futures})


def _tasks(subject: Subject, settings: Settings) -> list[Task]:
    targets = [Task("", "word", n) for n in settings.probes.distances]
    targets += [Task("", "bag", window) for window in settings.probes.windows]
    return [
        task._replace(source=name) for name in source_names(subject, settings.controls) for task in targets
    ]


def _is_judged(task: Task, subject: Subject) -> bool:
    """Whether a verdict rests on it, and so on the luck of its training."""
    if task.source in (*subject.layers, WEIGHTED, "embedding"):
        return True
    return (task.kind, task.distance) == ("word", 1) and task.source not in subject.cells
