"""The base model's own +n distribution, by sampling the words between."""

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.evaluation.reading import LOGITS
from prescient_fast.study.experiments.sources import Rows, last_layer, layer_states


@torch.no_grad()
def sampled_futures(model: LanguageModel, rows: Rows, furthest: int, samples: int) -> tuple[Tensor, Tensor]:
    """Losses and first choices for +1 to +`furthest`, each (furthest, rows), from every layer's h and c.

    The log of a mean over finitely many samples is too low on average, so the losses are a little too high.
    """
    size = max(1, LOGITS // (samples * len(model.vocabulary)))
    parts = [
        _roll(model, rows.take(slice(at, at + size)), furthest, samples)
        for at in range(0, len(rows.targets), size)
    ]
    return torch.cat([losses for losses, _ in parts], 1), torch.cat([choices for _, choices in parts], 1)


def _roll(model: LanguageModel, rows: Rows, furthest: int, samples: int) -> tuple[Tensor, Tensor]:
    def probabilities(features: Tensor) -> Tensor:
        return F.linear(features, model.output_weight, model.output_bias).softmax(1, dtype=torch.float32)

    state = [
        (h.repeat_interleave(samples, 0), c.repeat_interleave(samples, 0))
        for h, c in layer_states(rows.sources, model)
    ]
    each, draws, losses, choices = probabilities(rows.sources[last_layer(model)]), samples, [], []
    for n in range(1, furthest + 1):
        reading = model(torch.multinomial(each, draws, replacement=True).view(1, -1), state)
        each, draws, state = probabilities(reading.features[0]), 1, reading.state
        mean = each.unflatten(0, (-1, samples)).mean(1)
        chance = mean.gather(1, rows.targets[:, n, None].clamp(min=0))[:, 0]
        losses.append(-chance.clamp(min=torch.finfo(chance.dtype).tiny).log())
        choices.append(mean.argmax(1))
    return torch.stack(losses), torch.stack(choices)
