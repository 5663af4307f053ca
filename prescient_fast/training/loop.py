"""The training loop."""

import math
import time
from typing import NotRequired, TypedDict

import torch
from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.model.stream import Columns
from prescient_fast.ops.replay import replayable
from prescient_fast.training.batches import Batches
from prescient_fast.training.checkpoint import Checkpoint, Saved
from prescient_fast.training.distributed import mean, rank, world_size
from prescient_fast.training.optimizer import Optimizer
from prescient_fast.training.progress import progress, say
from prescient_fast.training.seeds import reseed
from prescient_fast.training.step import Losses, Objective, Step, held_out_columns, held_out_losses

__all__ = ["History", "Losses", "Objective", "held_out_columns", "train"]

DIVERGED = 50.0  # nats; guessing among a million words costs 14


class History(TypedDict):
    """One model's losses at each check."""

    steps: list[int]
    train: list[float]
    held_out: list[float]
    start: NotRequired[float]  # on the held-out text before training, if that was a candidate


def train(
    model: Objective,
    batches: Batches,
    optimizer: Optimizer,
    checkpoint: Checkpoint,
    held_out: Columns,
    *,
    goal: float = 0.0,
    keep_start: bool = False,
) -> list[History]:
    """Train, from the checkpoint if there is one, and leave each of the optimizer's models at its best.

    The best is the check whose held-out loss is nearest `goal`, and training stops once all have reached
    that. With `keep_start`, a model that never beats its initial weights keeps them.
    """
    count = min(optimizer.schedule.checks, batches.steps)
    checks = {math.ceil(batches.steps * (n + 1) / count) for n in range(count)}
    step = Step(model, optimizer, batches.length, batches.batch_size // world_size())
    tensors = optimizer.state_dict() | {"sums": step.loss_sums}
    resumed, histories = _resume(checkpoint, tensors)
    if not histories:
        histories = [History(steps=[], train=[], held_out=[]) for _ in optimizer.groups]
        for index, loss in enumerate(held_out_losses(model, held_out) if keep_start else []):
            histories[index]["start"] = loss
    # Capturing DistributedDataParallel takes a protocol of its own, so only a lone process is replayed.
    changed = [*tensors.values(), optimizer.adam.owed]
    take_step = replayable(step, changed) if model.replayable and world_size() == 1 else step
    saved_at = time.monotonic()

    with progress(checkpoint.name, batches.steps, resumed) as advance:
        for done in range(resumed + 1, batches.steps + 1):
            if (at := (done - 1) % checkpoint.steps) == 0:
                # The seed and the state start afresh here, so that a checkpoint needs to hold neither.
                ahead = range(done - 1, min(done - 1 + checkpoint.steps, batches.steps))
                reseed(batches.seed, ahead.start, rank())
                for value in step.state.values():
                    value.zero_()
                tokens = batches.windows(ahead, model.horizon)[:, :, rank() :: world_size()]
                windows = torch.from_numpy(tokens).to(optimizer.device)
                scalars = optimizer.scalars(ahead, batches.steps)

            step.window.copy_(windows[at])
            step.scalars.copy_(scalars[at])
            take_step()
            advance(1)

            if done in checks:
                with optimizer.averaged():
                    losses = held_out_losses(model, held_out)
                if not all(loss < DIVERGED for loss in losses):
                    raise _diverged(checkpoint.name, done)
                for index, total in enumerate(mean(step.loss_sums).tolist()):
                    if _record(histories[index], done, total, losses[index], goal):
                        optimizer.keep_as_best(index)
                step.loss_sums.zero_()
                if goal and max(losses) <= goal:
                    break

            if done % checkpoint.steps == 0 and done < batches.steps:
                step.loss_sums.copy_(mean(step.loss_sums))
                if not optimizer.is_finite():
                    raise _diverged(checkpoint.name, done)
                if time.monotonic() - saved_at >= checkpoint.seconds:
                    optimizer.adam.settle()
                    checkpoint.save(Saved([done, histories], tensors))
                    saved_at = time.monotonic()

    optimizer.restore_best()
    model.eval()
    return histories


def _resume(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> tuple[int, list[History]]:
    if (saved := checkpoint.load()) is None:
        return 0, []
    for name, tensor in tensors.items():
        stored = saved.tensors[name]
        tensor.copy_(torch.atleast_2d(stored)[0] if name == "sums" else stored)  # format 1 may add a row
    done, histories = saved.facts
    say(f"Resuming {checkpoint.name} from step {done:,}.")
    return done, histories


def _record(history: History, done: int, train_sum: float, loss: float, goal: float) -> bool:
    """Add a check to the history, and say whether it is the best so far."""
    earlier = [history.get("start", math.inf), *history["held_out"]]
    history["train"].append(train_sum / (done - max(history["steps"], default=0)))
    history["held_out"].append(loss)
    history["steps"].append(done)
    return all(abs(loss - goal) < abs(other - goal) for other in earlier)


def _diverged(name: str, done: int) -> UserError:
    return UserError(
        f"{name} had diverged by step {done:,}: lower its rates. "
        "Finished stages and the last good checkpoint are kept"
    )
