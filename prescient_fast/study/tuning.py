"""Table 3's tuned rows: short trials choose their settings, with as many for a control as for a model."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.building import build
from prescient_fast.study.fitting import Trained, best_check, train_further
from prescient_fast.study.objective import Row
from prescient_fast.study.probes.training import Probes
from prescient_fast.study.results import Trial
from prescient_fast.study.settings import Settings, TuningSettings
from prescient_fast.study.variants import Variant
from prescient_fast.training.batches import Batches, steps_for
from prescient_fast.training.checkpoint import Checkpoint
from prescient_fast.training.progress import say, timed
from prescient_fast.training.seeds import seed_for

NEARBY = 1.5  # where a model tries other future weights, its control tries rates this factor apart


class Choice(NamedTuple):
    variant: Variant
    rate: float
    mix: float
    future_weight: float


def tune(
    variants: Sequence[Variant],
    base: LanguageModel,
    probes: Probes,
    corpus: Corpus,
    settings: Settings,
    checkpoint: Checkpoint,
) -> list[dict[str, Trained]]:
    """For each repeat, every variant trained at the setting that its trials chose."""
    tuning, size, length = settings.tuning, settings.recipe.batch_size, settings.recipe.sequence_length
    steps = steps_for(tuning.epochs, len(corpus.future), size, length)

    def run(choices: list[Choice], name: str, repeat: int, keep: bool) -> Iterator[tuple[Choice, Trained]]:
        """A trial is short and judged at its end. A model to keep may stop at any check, or at step 0."""
        count, checks = (steps, tuning.checks) if keep else (min(steps, tuning.trial_steps), 1)
        seed = seed_for(settings.seed, "tuning", repeat, keep)
        for number, group in enumerate(_sharing_a_pass(choices), 1):
            rows = [Row(v, build(v, base, probes, settings, repeat), weight) for v, _, _, weight in group]
            batches = Batches.mixed(corpus.future, corpus.train, group[0].mix, size, length, count, seed)
            stage, rates = checkpoint.stage(f"{name} {number}"), [choice.rate for choice in group]
            histories = train_further(rows, rates, batches, checks, corpus, settings, stage, keep)
            for choice, row, history in zip(group, rows, histories, strict=True):
                yield choice, Trained(row, history, [best_check(history, *choice[1:])])

    best = {variant.name: _first_choice(variant, tuning) for variant in variants}
    trials: dict[str, list[Trial]] = {name: [] for name in best}
    with timed("choosing Table 3's settings"):
        for setting in ("rate", "mix", "future weight"):
            choices = [varied for choice in best.values() for varied in _vary(setting, choice, tuning)]
            for choice, trained in run(choices, f"trying {setting}", 0, keep=False):
                name, (trial,) = choice.variant.name, trained.trials
                if all(trial["valid"] < other["valid"] for other in trials[name]):
                    best[name] = choice
                trials[name] = sorted([*trials[name], trial], key=lambda trial: trial["valid"])

    repeats: list[dict[str, Trained]] = [{} for _ in range(settings.repeats)]
    with timed("training Table 3"):
        for repeat, found in enumerate(repeats):
            for choice, trained in run(list(best.values()), f"repeat {repeat} pass", repeat, keep=True):
                name = choice.variant.name
                found[name] = trained._replace(trials=[*trained.trials, *trials[name][1:]])
        for name in best:
            say(f"Tuned {name}: validation perplexity about {repeats[0][name].trials[0]['valid']:.1f}.")
    return repeats


def _rates(variant: Variant, tuning: TuningSettings) -> Sequence[float]:
    return tuning.predictor_rates if variant.lstm == "frozen" else tuning.rates


def _first_choice(variant: Variant, tuning: TuningSettings) -> Choice:
    weight = tuning.future_weights[0] if variant.has_weight else 0.0
    return Choice(variant, _rates(variant, tuning)[0], tuning.mixes[0], weight)


def _vary(setting: str, best: Choice, tuning: TuningSettings) -> list[Choice]:
    if setting == "rate":
        return [best._replace(rate=rate) for rate in _rates(best.variant, tuning)]
    if setting == "mix":
        return [best._replace(mix=mix) for mix in tuning.mixes[1:]]
    if best.future_weight:
        return [best._replace(future_weight=weight) for weight in tuning.future_weights[1:]]
    powers = ((n // 2 + 1) * (-1) ** n for n in range(len(tuning.future_weights) - 1))  # 1, −1, 2, ...
    return [best._replace(rate=best.rate * NEARBY**power) for power in powers]


def _sharing_a_pass(choices: Sequence[Choice]) -> list[list[Choice]]:
    """Those with a frozen LSTM and the same batches can train side by side."""
    frozen = sorted((choice for choice in choices if choice.variant.lstm == "frozen"), key=lambda c: c.mix)
    alone = [[choice] for choice in choices if choice.variant.lstm != "frozen"]
    return alone + [list(group) for _, group in groupby(frozen, key=lambda choice: choice.mix)]
