"""Table 3: fine-tuning, A and B, and their controls."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, cast

import torch

from prescient_fast.model.config import FutureConfig, FutureKind, PredictorConfig
from prescient_fast.model.future import Predictor
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.experiments.base import initial_model, train_from_scratch
from prescient_fast.study.experiments.heads import FrozenModel, PredictorHead, Probe, sources_for
from prescient_fast.study.experiments.probes import Probes, new_module
from prescient_fast.study.experiments.sources import EARLIER, last_layer
from prescient_fast.study.experiments.tuning import Choice, Family, trial_of, tune
from prescient_fast.study.experiments.whole_model import WholeModel
from prescient_fast.study.results import Trial
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.loop import History
from prescient_fast.study.training.optimiser import Member

WITH_FUTURE_LOSS = ("A", "A-bag", "B", "B-bag")
WHOLE_MODELS: dict[str, FutureKind] = {"fine-tuned": "word", "A": "word", "A-bag": "bag"}
Feed = Literal["word", "bag", "noise", "zeros", "untrained", "earlier"]
PREDICTORS: dict[str, Feed] = {"B-random": "noise", "B": "word", "B-bag": "bag"}
CONTROL_PREDICTORS: dict[str, Feed] = {
    "B-zeros": "zeros",
    "B-untrained": "untrained",
    "B-shuffled": "earlier",
}


class Contender(NamedTuple):
    """A row of Table 3."""

    model: LanguageModel | None  # as it is saved; None for a control that is only scored
    head: PredictorHead | None = None  # if it reads the base model's states
    history: History | None = None
    trials: Sequence[Trial] = ()


@dataclass(frozen=True)
class Table3:
    base: LanguageModel
    probes: Probes
    lab: Lab

    def base_with_probes(self) -> LanguageModel:
        distances = sorted(self.lab.settings.probes.distances)
        futures = [replace(self._future("word"), distance=n) for n in distances]
        return self.base.with_heads({future: self._probe(future).module for future in futures})

    def whole_models(self) -> dict[str, Contender]:
        settings = self.lab.settings
        schedule = replace(settings.recipe, checks=settings.tuning.checks)
        names, rates = list(WHOLE_MODELS), settings.tuning.rates
        family = Family(names, WITH_FUTURE_LOSS, rates, schedule, self._whole, side_by_side=False)
        tuned, found = tune(family, self.lab), {}
        for name, best in tuned.items():
            model = cast(LanguageModel, best.rebuild(family))
            model = model if name in WITH_FUTURE_LOSS else model.with_heads({})
            found[name] = Contender(model, None, best.history, best.trials)
        if settings.controls and settings.base is None:
            found["A-scratch"] = self._from_scratch(tuned["A"].choice.future_weight)
        return found

    def predictors(self) -> dict[str, Contender]:
        settings = self.lab.settings
        names = [*PREDICTORS, *(CONTROL_PREDICTORS if settings.controls else ())]
        schedule = replace(settings.probes, checks=settings.tuning.checks)
        rates = settings.tuning.predictor_rates
        family = Family(names, WITH_FUTURE_LOSS, rates, schedule, self._heads, side_by_side=True)
        found = {}
        for name, best in tune(family, self.lab).items():
            head, model = cast(PredictorHead, best.rebuild(family)), None
            if name in PREDICTORS:
                futures = {self._future(head.probe.kind): head.probe.module} if head.probe else {}
                model = self.base.with_heads(futures, head.predictor)
            found[name] = Contender(model, head, best.history, best.trials)
        return found

    def _future(self, kind: FutureKind) -> FutureConfig:
        settings = self.lab.settings
        layer = min(settings.tuning.layer, len(self.base.layers))
        return FutureConfig(
            kind, 1 if kind == "word" else settings.tuning.window, layer, settings.probes.hidden_size
        )

    def _probe(self, future: FutureConfig) -> Probe:
        return self.probes.find(f"h{future.layer}", future.kind, future.distance)

    def _whole(self, choices: Sequence[Choice]) -> WholeModel:
        (choice,), settings = choices, self.lab.settings
        future = self._future(WHOLE_MODELS[choice.model])
        model = self.base.with_heads({future: self._probe(future).module})
        return WholeModel(model, settings, choice.future_weight, choice.rate / settings.recipe.rate)

    def _from_scratch(self, future_weight: float) -> Contender:
        """The base's own initial weights and batches, with a new +1 module."""
        model, future = initial_model(self.lab), self._future("word")
        scale = self._probe(future).module.scale  # only its typical size is borrowed
        scale = torch.full_like(scale, scale.median().item())
        module = new_module(model, "word", scale, model.output_bias, future.hidden_size)
        model, history = train_from_scratch(
            "A-scratch", model.with_heads({future: module}), self.lab, future_weight
        )
        choice = Choice("A-scratch", self.lab.settings.recipe.rate, 0.0, future_weight)
        return Contender(model, None, history, [trial_of(choice, history)])

    def _heads(self, choices: Sequence[Choice]) -> FrozenModel:
        heads = [self._head(choice) for choice in choices]
        factors = (choice.rate / self.lab.settings.probes.rate for choice in choices)
        return FrozenModel(sources_for(heads, self.base), list(map(Member, heads, factors)))

    def _head(self, choice: Choice) -> PredictorHead:
        feed, settings = (PREDICTORS | CONTROL_PREDICTORS)[choice.model], self.lab.settings
        future = self._future("bag" if feed == "bag" else "word")
        self.lab.reseed("predictor")  # all start from the same weights
        config = PredictorConfig(feed if feed == "noise" or feed == "zeros" else "future", future.hidden_size)
        predictor = Predictor(self.base.config.hidden_sizes[-1], self.base.vector_size(future.kind), config)
        weight = choice.future_weight
        probe = self._feeding_probe(feed, future, weight > 0) if config.feed == "future" else None
        head = PredictorHead(last_layer(self.base), predictor, probe, weight, settings.dropout.future)
        return head.to(self.lab.device)

    def _feeding_probe(self, feed: Feed, future: FutureConfig, has_loss: bool) -> Probe:
        trained = self._probe(future)
        module = copy.deepcopy(trained.module).requires_grad_(feed != "untrained")
        if feed == "untrained":
            module.hidden.reset_parameters()
            module.out.reset_parameters()
        if module.bias is not None:
            module.bias.requires_grad_(has_loss)  # nothing else reaches it
        source = trained.source + EARLIER * (feed == "earlier")
        return Probe(source, future.kind, future.distance, module, trained.dropout)
