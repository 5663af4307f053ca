"""Training rows of Table 3 once: from scratch by the base's recipe, or further on the future text."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.stream import Columns
from prescient_fast.study.objective import NextWord, Row
from prescient_fast.study.results import Trial
from prescient_fast.study.settings import Settings
from prescient_fast.study.tally import perplexity
from prescient_fast.study.variants import BASE
from prescient_fast.training.batches import Batches, steps_for
from prescient_fast.training.checkpoint import Checkpoint, Saved
from prescient_fast.training.loop import History, held_out_columns, train
from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.progress import say, timed
from prescient_fast.training.seeds import seed_for

MATCHING_CHECKS = 50  # so that one of them falls near any perplexity


class Trained(NamedTuple):
    row: Row
    history: History | None = None
    trials: Sequence[Trial] = ()


def train_from_scratch(
    row: Row, corpus: Corpus, settings: Settings, checkpoint: Checkpoint, goal: float = 0.0
) -> Trained:
    """On the base's batches and masks. Given a `goal`, it stops at about that validation loss."""
    name, model, recipe = row.variant.name, row.model, settings.recipe
    size, length = recipe.batch_size, recipe.sequence_length
    stage = checkpoint.stage(name if row.variant == BASE else f"{name} from scratch")
    steps = steps_for(recipe.epochs, len(corpus.train), size, length)
    batches = Batches([(corpus.train, size)], length, steps, seed_for(settings.seed, "batches"))

    def compute() -> Saved:
        optimizer = Optimizer([Group(model)], replace(recipe, checks=MATCHING_CHECKS) if goal else recipe)
        held_out = _validation(model, corpus, settings)
        (history,) = train(NextWord([row], recipe), batches, optimizer, stage, held_out, goal=goal)
        if min(history["held_out"]) > math.log(len(corpus.vocabulary)) + 1:
            raise UserError(f"{name} has diverged, and does worse than guessing: lower its rates")
        return Saved(history, model.state_dict())

    with timed(name):
        history, weights = stage.once(compute)
        model.requires_grad_(False).eval().load_state_dict(weights)
        trial = best_check(history, recipe.rate, 0.0, row.future_weight, goal)
        say(f"Trained {name}: validation perplexity about {trial['valid']:.1f}.")
    return Trained(row, history, [] if row.variant == BASE else [trial])


def train_further(
    rows: Sequence[Row],
    rates: Sequence[float],
    batches: Batches,
    checks: int,
    corpus: Corpus,
    settings: Settings,
    stage: Checkpoint,
    keep: bool,
) -> list[History]:
    """Side by side, if they share a frozen LSTM. Only with `keep` are the models of use afterwards."""
    schedule = settings.probes if rows[0].variant.lstm == "frozen" else settings.recipe
    objective = NextWord(rows, settings.recipe)

    def compute() -> Saved:
        groups = [Group(row.model, rate / schedule.rate) for row, rate in zip(rows, rates, strict=True)]
        optimizer = Optimizer(groups, replace(schedule, checks=checks))
        held_out = _validation(rows[0].model, corpus, settings)
        histories = train(objective, batches, optimizer, stage, held_out, keep_start=keep)
        return Saved(histories, {k: w for k, w in objective.named_parameters() if keep and w.requires_grad})

    histories, weights = stage.once(compute)
    objective.requires_grad_(False).eval().load_state_dict(weights, strict=False)
    return histories


def _validation(model: LanguageModel, corpus: Corpus, settings: Settings) -> Columns:
    text, device = corpus.valid[: settings.evaluation.check_tokens], model.embedding.device
    return held_out_columns(text, corpus.vocabulary.eos, settings.recipe.batch_size, device)


def best_check(history: History, rate: float, mix: float, future_weight: float, goal: float = 0.0) -> Trial:
    checks = [(history.get("start", math.inf), 0), *zip(history["held_out"], history["steps"], strict=True)]
    loss, steps = min(checks, key=lambda check: abs(check[0] - goal))
    return Trial(rate=rate, mix=mix, future_weight=future_weight, steps=steps, valid=perplexity(loss))
