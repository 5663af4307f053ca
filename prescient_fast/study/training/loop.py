"""The training loop that every experiment shares."""

import math
import time
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from prescient_fast.errors import UserError
from prescient_fast.model.stream import Carried, Columns
from prescient_fast.ops.head import IGNORE
from prescient_fast.ops.replay import replayable
from prescient_fast.study.settings import Recipe, Schedule
from prescient_fast.study.training.batches import Batches
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.optimiser import Member, Optimiser
from prescient_fast.study.training.store import Saved, checkpoint_of
from prescient_fast.study.training.team import Team

CHECK_STEPS = 256  # of held-out text, read at a time


class Losses(NamedTuple):
    total: Tensor  # to minimise
    measured: Tensor  # (members,): the mean loss by which each member is judged
    state: Carried


class Experiment(nn.Module):
    """Called on a (steps + horizon, batch) window of tokens and a state, it gives `Losses`."""

    members: list[Member]
    horizon: int  # how far past a token its furthest target lies

    def zero_state(self, batch: int) -> Carried:
        raise NotImplementedError


class Plan(NamedTuple):
    name: str
    batches: Batches
    steps: int
    schedule: Schedule
    held_out: np.ndarray


class History(TypedDict):
    """One member's losses at each check."""

    steps: list[int]
    train: list[float]
    held_out: list[float]


class Step:
    """One update. All that it reads and changes stays in place on the device, so it can be replayed."""

    def __init__(self, experiment: Experiment, schedule: Schedule, recipe: Recipe, team: Team) -> None:
        batch, steps = recipe.batch_size // team.size, recipe.sequence_length + experiment.horizon
        self.team, self.experiment = team, team.sharing_gradients(experiment.train())
        self.optimiser = Optimiser(experiment.members, schedule, team.device)
        self.window = torch.zeros(steps, batch, dtype=torch.int64, device=team.device)
        self.state = experiment.zero_state(batch)
        self.sums = torch.zeros(2, len(experiment.members), device=team.device)  # losses, gradient norms

    def __call__(self) -> None:
        with self.team.half_precision():
            losses = self.experiment(self.window, self.state)
        losses.total.backward()
        self.sums.add_(torch.stack([losses.measured, self.optimiser.step()]))
        for name, value in losses.state.items():
            self.state[name].copy_(value.detach())


def train(experiment: Experiment, plan: Plan, lab: Lab) -> list[History]:
    """Train, from a checkpoint if there is one, and leave each member at its best held-out loss."""
    team, every = lab.team, lab.settings.checkpoint
    checks = {math.ceil(plan.steps * (n + 1) / plan.schedule.checks) for n in range(plan.schedule.checks)}
    step = Step(experiment, plan.schedule, lab.settings.recipe, team)
    optimiser, sums = step.optimiser, step.sums
    tensors = optimiser.tensors() | {"sums": sums}
    done, histories = _resume(plan, lab, tensors, len(experiment.members))
    # Capturing DistributedDataParallel takes a protocol of its own, so only a lone process is replayed.
    take_step = replayable(step, list(tensors.values())) if team.size == 1 else step
    saved_at = time.monotonic()

    with lab.progress(plan.name, plan.steps, done) as advance:
        while done < plan.steps:
            # A leg starts from a seed and a zero state, so a checkpoint needs to hold neither.
            leg = range(done, min(done + every.steps, plan.steps))
            lab.reseed("leg", done, team.rank)
            for value in step.state.values():
                value.zero_()
            tokens = plan.batches.windows(leg, experiment.horizon)[:, :, team.rank :: team.size]
            windows, knobs = torch.from_numpy(tokens).to(team.device), optimiser.knob_table(leg, plan.steps)

            for next_window, next_knobs in zip(windows, knobs, strict=True):
                step.window.copy_(next_window)
                optimiser.knobs.copy_(next_knobs)
                take_step()
                advance(1)
                done += 1
                if done in checks:
                    with optimiser.averaged():
                        held_out = team.mean(held_out_losses(experiment, plan.held_out, lab))
                    _require_finite(torch.cat([team.mean(sums), held_out[None]]), plan, done)
                    for member in _record(histories, done, team.mean(sums[0]), held_out):
                        optimiser.keep_as_best(member)
                    sums.zero_()

            _require_finite(sums.copy_(team.mean(sums)), plan, done)
            if done < plan.steps and time.monotonic() - saved_at >= every.seconds:
                lab.store.write(checkpoint_of(plan.name), Saved([done, histories], tensors))
                saved_at = time.monotonic()

    optimiser.restore_best()
    experiment.eval()
    return histories


@torch.no_grad()
def held_out_losses(experiment: Experiment, text: np.ndarray, lab: Lab) -> Tensor:
    """Each member's mean loss by a quick reading, in columns that start from zeros: for choices only."""
    text = text[: lab.settings.evaluation.check_tokens]
    count = min(lab.settings.recipe.batch_size, max(1, len(text) // CHECK_STEPS))
    columns = Columns(text, lab.corpus.vocabulary.eos, count, lab.device)
    state, totals = experiment.zero_state(columns.count), []
    experiment.eval()
    for _, window in columns.windows(CHECK_STEPS, experiment.horizon):
        with lab.team.half_precision():
            _, measured, state = experiment(window, state)
        totals.append(measured * (window[1 : len(window) - experiment.horizon + 1] != IGNORE).sum())
    experiment.train()
    return torch.stack(totals).sum(0) / len(text)


def _resume(plan: Plan, lab: Lab, tensors: dict[str, Tensor], members: int) -> tuple[int, list[History]]:
    saved = lab.store.read(checkpoint_of(plan.name))
    if saved is None:
        return 0, [History(steps=[], train=[], held_out=[]) for _ in range(members)]
    for name, tensor in tensors.items():
        tensor.copy_(saved.tensors[name])
    done, histories = saved.facts
    lab.console.print(f"Resuming {plan.name} from step {done:,} of {plan.steps:,}.")
    return done, histories


def _record(histories: list[History], done: int, train_sums: Tensor, held_out: Tensor) -> list[int]:
    """Add a check to the histories, and return the members that are at their best so far."""
    improved = []
    for member, (total, loss) in enumerate(zip(train_sums.tolist(), held_out.tolist(), strict=True)):
        history = histories[member]
        if loss < min(history["held_out"], default=math.inf):
            improved.append(member)
        history["train"].append(total / (done - max(history["steps"], default=0)))
        history["held_out"].append(loss)
        history["steps"].append(done)
    return improved


def _require_finite(values: Tensor, plan: Plan, done: int) -> None:
    if not values.isfinite().all():
        raise UserError(
            f"the loss of {plan.name} was no longer finite by step {done:,}: lower its rates. "
            "Finished stages and the last good checkpoint are kept"
        )
