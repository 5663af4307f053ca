"""The model's own +n distribution, by sampling the words between."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.precision import autocast_dtype
from prescient_fast.study.probes.batched import ByTask, Task, most_at_once
from prescient_fast.study.probes.subject import Subject
from prescient_fast.study.settings import Settings

BLOCK = 128  # words; one is drawn by choosing a block and then a place in it


def sampled_forecast(
    subject: Subject, states: Mapping[str, Tensor], targets: Tensor, rows: Tensor, settings: Settings
) -> tuple[ByTask, ByTask]:
    """The losses and first choices at `rows` of `states` and `targets`.

    The log of a mean over finitely many samples is too low on average, so the losses are a little too high.
    """
    distances, samples, name = settings.probes.distances, settings.evaluation.samples, str(subject.next_word)
    padding, zeros = -len(subject.output_weight) % BLOCK, subject.reader.zero_state(1)
    weight = F.pad(subject.output_weight.to(autocast_dtype(subject.output_weight)), (0, 0, 0, padding))
    bias = F.pad(subject.output_bias, (0, padding), value=-torch.inf)

    def chances(features: Tensor) -> Tensor:
        return F.linear(features, weight, bias).softmax(1, dtype=torch.float32)

    losses, choices = [], []  # for +1, +2 and so on of the first rows, then of the next
    for part in rows.split(max(1, most_at_once(rows.device) // (samples * len(weight)))):
        state = {key: states[key][part].to(x.dtype).repeat_interleave(samples, 0) for key, x in zeros.items()}
        each = chances(states[name][part])
        for n in range(1, max(distances) + 1):
            found, state = subject.reader.read(_draw(each, samples if n == 1 else 1)[None], state)
            each = chances(found[name][0])
            mean = each.unflatten(0, (-1, samples)).mean(1)
            chance = mean.gather(1, targets[part, n, None].clamp(min=0))[:, 0]
            losses.append(-chance.clamp(min=torch.finfo(chance.dtype).tiny).log())
            choices.append(mean.argmax(1))

    def by_task(parts: list[Tensor]) -> ByTask:
        return {Task("sampled", "word", n): torch.cat(parts[n - 1 :: max(distances)]) for n in distances}

    return by_task(losses), by_task(choices)


def _draw(chances: Tensor, count: int) -> Tensor:
    """`torch.multinomial`, flattened, in one pass over the chances and without a random number for each."""
    blocks = chances.unflatten(1, (-1, BLOCK))
    block = torch.multinomial(blocks.sum(2), count, replacement=True)
    within = blocks.take_along_dim(block[..., None], 1).flatten(0, 1)
    return block.flatten() * BLOCK + torch.multinomial(within, 1)[:, 0]
