"""The model's own +n distribution, by sampling the words between."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.precision import autocast_dtype
from prescient_fast.study.probes.subject import Subject

MOST_LOGITS = 2**27  # in hand at a time
BLOCK = 128  # words; one is drawn by choosing a block and then a place in it


def sampled_forecast(
    subject: Subject, states: Mapping[str, Tensor], targets: Tensor, furthest: int, samples: int
) -> tuple[Tensor, Tensor]:
    """Losses and first choices for +1 to +`furthest`, each (furthest, rows).

    The log of a mean over finitely many samples is too low on average, so the losses are a little too high.
    """
    padding, name = -len(subject.output_weight) % BLOCK, str(subject.next_word)
    weight = F.pad(subject.output_weight.to(autocast_dtype(subject.output_weight)), (0, 0, 0, padding))
    bias, zeros = F.pad(subject.output_bias, (0, padding), value=-torch.inf), subject.reader.zero_state(1)

    def chances(features: Tensor) -> Tensor:
        return F.linear(features.to(weight.dtype), weight, bias).softmax(1, dtype=torch.float32)

    losses, choices = bias.new_empty(furthest, len(targets)), targets.new_empty(furthest, len(targets))
    size = max(1, MOST_LOGITS // (samples * len(weight)))
    for rows in (slice(first, first + size) for first in range(0, len(targets), size)):
        state = {
            key: states[key][rows].to(zero.dtype).repeat_interleave(samples, 0) for key, zero in zeros.items()
        }
        each = chances(states[name][rows])
        for n in range(furthest):
            found, state = subject.reader.read(_draw(each, 1 if n else samples)[None], state)
            each = chances(found[name][0])
            mean = each.unflatten(0, (-1, samples)).mean(1)
            chance = mean.gather(1, targets[rows, n + 1, None].clamp(min=0))[:, 0]
            losses[n, rows] = -chance.clamp(min=torch.finfo(chance.dtype).tiny).log()
            choices[n, rows] = mean.argmax(1)
    return losses, choices


def _draw(chances: Tensor, count: int) -> Tensor:
    """`torch.multinomial`, flattened, in one pass over the chances and without a random number for each."""
    blocks = chances.unflatten(1, (-1, BLOCK))
    block = torch.multinomial(blocks.sum(2), count, replacement=True)
    within = blocks.take_along_dim(block[..., None], 1).flatten(0, 1)
    return block.flatten() * BLOCK + torch.multinomial(within, 1)[:, 0]
