"""Tables 1 and 2: every probe of the frozen base model, trained together and each stopped on its own."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prescient_fast.model.config import FutureKind
from prescient_fast.model.future import FutureModule
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.experiments.base import unigram_logits
from prescient_fast.study.experiments.calibration import calibrate
from prescient_fast.study.experiments.heads import Baseline, FrozenModel, Probe
from prescient_fast.study.experiments.sources import Sources
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.loop import History, Plan, train
from prescient_fast.study.training.optimiser import Member
from prescient_fast.study.training.store import Saved

STOPPING_SHARE = 3  # a third of the future text is kept from the probes, to stop them early,
STOPPING_TOKENS = 2**15  # or this much if that is less


class Probes(NamedTuple):
    sources: Sources
    trained: list[Probe]
    baselines: list[Baseline]
    histories: list[History]

    def find(self, source: str, kind: FutureKind, distance: int) -> Probe:
        return next(p for p in self.trained if (p.source, p.kind, p.distance) == (source, kind, distance))


def train_probes(base: LanguageModel, lab: Lab) -> Probes:
    settings, corpus = lab.settings.probes, lab.corpus
    future, stopping = np.split(corpus.future, [-min(len(corpus.future) // STOPPING_SHARE, STOPPING_TOKENS)])
    batches = lab.batches(future, len(corpus.train) / (len(future) + len(corpus.train)))
    counts = corpus.counts + torch.from_numpy(future).bincount(minlength=len(corpus.counts)).numpy()
    unigram = unigram_logits(counts).to(lab.device)
    sources, scales, constants = calibrate(base, counts, batches, lab)

    tasks: list[tuple[FutureKind, int]] = [("word", n) for n in settings.distances]
    tasks += [("bag", window) for window in settings.windows]
    probes = []
    for source in sources.names:
        for kind, distance in tasks:
            lab.reseed("probe", source, kind, distance)
            module = new_module(base, kind, scales[source], unigram, settings.hidden_size)
            probes.append(Probe(source, kind, distance, module, lab.settings.dropout.future))

    experiment = FrozenModel(sources, [Member(probe) for probe in probes])
    plan = Plan("probes", batches, settings.steps, settings, stopping)
    histories, weights = lab.store.once(
        plan.name, lambda: Saved(train(experiment, plan, lab), experiment.state_dict())
    )
    experiment.requires_grad_(False).eval().load_state_dict(weights)
    lab.console.print(f"Trained {len(probes)} probes.")

    nothing = torch.zeros_like(base.output_weight[0])
    baselines = [Baseline("unigram", "word", n, nothing, unigram) for n in settings.distances]
    baselines += [Baseline("constant", "bag", window, vector, None) for window, vector in constants.items()]
    return Probes(sources, probes, baselines, histories)


@torch.no_grad()
def new_module(
    base: LanguageModel, kind: FutureKind, scale: Tensor, bias: Tensor, hidden: int
) -> FutureModule:
    """One that names words starts as the model that `bias` alone makes."""
    module = FutureModule(len(scale), hidden, base.vector_size(kind), len(bias) if kind == "word" else None)
    module.scale.copy_(scale)
    if module.bias is not None:
        module.bias.copy_(bias)
        module.out.weight.zero_()
        module.out.bias.zero_()
    return module.to(base.embedding.device)
