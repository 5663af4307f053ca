"""Choosing Table 3's settings on validation, with as many trials for a control as for a model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from prescient_fast.study.experiments.base import perplexity
from prescient_fast.study.results import Trial
from prescient_fast.study.settings import Schedule, TuningSettings
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.loop import Experiment, History, Plan, train
from prescient_fast.study.training.store import Saved

ROUNDS = ("rate", "mix", "future weight")
NEARBY = 1.5  # where a model tries other future weights, its control tries rates this factor apart


class Choice(NamedTuple):
    model: str
    rate: float
    mix: float
    future_weight: float


class Family(NamedTuple):
    """Models that are built the same way."""

    models: Sequence[str]
    with_future_loss: Collection[str]
    rates: Sequence[float]
    schedule: Schedule
    build: Callable[[Sequence[Choice]], Experiment]  # with one member for each choice
    side_by_side: bool  # whether `build` takes more than one


@dataclass
class Tuned:
    """A model's trials so far, and all about the best."""

    choice: Choice
    trials: list[Trial] = field(default_factory=list)  # best first
    history: History | None = None
    weights: Mapping[str, Tensor] = field(default_factory=dict)

    def loss(self) -> float:
        return min(self.history["held_out"]) if self.history else float("inf")

    def rebuild(self, family: Family) -> nn.Module:
        module = family.build([self.choice]).members[0].module
        module.load_state_dict(self.weights)
        return module.requires_grad_(False).eval()


def tune(family: Family, lab: Lab) -> dict[str, Tuned]:
    settings, text = lab.settings.tuning, lab.corpus.future
    tuned = {}
    for model in family.models:
        weight = settings.future_weights[0] if model in family.with_future_loss else 0.0
        tuned[model] = Tuned(Choice(model, family.rates[0], settings.mixes[0], weight))

    for setting in ROUNDS:
        choices = [c for best in tuned.values() for c in _vary(setting, best.choice, family.rates, settings)]
        for number, group in enumerate(_groups(choices, family.side_by_side), 1):
            name = f"{'B' if family.side_by_side else group[0].model} {setting} {number}"
            batches, steps = lab.batches(text, group[0].mix), lab.steps_for(settings.epochs, text)
            plan = Plan(name, batches, steps, family.schedule, lab.corpus.valid)
            histories, weights = lab.store.once(name, partial(_try, family, group, tuned, plan, lab))
            for member, (choice, history) in enumerate(zip(group, histories, strict=True)):
                _record(tuned[choice.model], choice, history, _weights_of(member, weights))
    for model, best in tuned.items():
        lab.console.print(f"Tuned {model}: validation perplexity about {perplexity(best.loss()):.1f}.")
    return tuned


def trial_of(choice: Choice, history: History) -> Trial:
    loss, steps = min(zip(history["held_out"], history["steps"], strict=True))
    _, rate, mix, future_weight = choice
    return Trial(rate=rate, mix=mix, future_weight=future_weight, steps=steps, valid=perplexity(loss))


def _vary(setting: str, best: Choice, rates: Sequence[float], settings: TuningSettings) -> list[Choice]:
    if setting == "rate":
        return [best._replace(rate=rate) for rate in rates]
    if setting == "mix":
        return [best._replace(mix=mix) for mix in settings.mixes[1:]]
    if best.future_weight:
        return [best._replace(future_weight=weight) for weight in settings.future_weights[1:]]
    powers = ((n // 2 + 1) * (-1) ** n for n in range(len(settings.future_weights) - 1))  # 1, −1, 2, ...
    return [best._replace(rate=best.rate * NEARBY**power) for power in powers]


def _groups(choices: list[Choice], side_by_side: bool) -> list[list[Choice]]:
    """The choices that can share a pass over the text."""
    if not side_by_side:
        return [[choice] for choice in choices]
    return [[c for c in choices if c.mix == mix] for mix in sorted({choice.mix for choice in choices})]


def _try(family: Family, group: list[Choice], tuned: dict[str, Tuned], plan: Plan, lab: Lab) -> Saved:
    """Train a group, and keep the weights only of members that beat their model's earlier trials."""
    experiment = family.build(group)
    histories = train(experiment, plan, lab)
    weights = {
        f"{member}/{key}": value
        for member, (choice, history) in enumerate(zip(group, histories, strict=True))
        if min(history["held_out"]) < tuned[choice.model].loss()
        for key, value in experiment.members[member].module.state_dict().items()
    }
    return Saved(histories, weights)


def _weights_of(member: int, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    prefix = f"{member}/"
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def _record(tuned: Tuned, choice: Choice, history: History, weights: Mapping[str, Tensor]) -> None:
    if min(history["held_out"]) < tuned.loss():
        tuned.choice, tuned.history, tuned.weights = choice, history, weights
    tuned.trials = sorted([*tuned.trials, trial_of(choice, history)], key=lambda trial: trial["valid"])
