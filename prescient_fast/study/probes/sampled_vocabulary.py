"""Training against a sample of the vocabulary (Jean et al. 2015), since all of it would be most of the work.

Each word's logit is raised by how unlikely it was to be drawn. With hundreds of words or more, the loss
then has very nearly the same best model as the full one.
"""

from itertools import cycle

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.nn.losses import FutureWords, joint_loss
from prescient_fast.ops.head import IGNORE

FLATTENING = 0.75  # a word's chance of being drawn follows this power of its count
NEVER = -1e4  # a logit


class SampledVocabulary:
    """`size` words at a time: the frequent ones always, and some of the rest. A smaller one is kept whole."""

    def __init__(self, counts: Tensor, size: int, device: torch.device) -> None:
        drawn = min(size - 1, len(counts))  # one place is kept for a target that was not drawn
        weights = (counts.double() + 1) ** FLATTENING
        # With the k most frequent words certain, the others share drawn - k. The right k gives them the most.
        others = weights.sort().values.cumsum(0).flip(0)
        chances = (weights * ((drawn - torch.arange(len(others))) / others).max()).clamp(max=1)
        self.ends = chances.cumsum(0)[:-1].to(device)
        self.points = torch.arange(drawn, device=device, dtype=torch.float64)
        self.correction = -chances.log().float().to(device)

    def draw(self, at_random: bool) -> Tensor:
        """Word ids, in order: where evenly spaced points fall, with the chances laid end to end."""
        offset = torch.rand_like(self.points[:1]) if at_random else 0.5
        return torch.searchsorted(self.ends, self.points + offset, right=True)

    def loss(
        self,
        vectors: Tensor,  # (sources, distances, rows, width)
        weight: Tensor,  # (vocabulary, width)
        biases: Tensor,  # (sources * distances, vocabulary)
        targets: Tensor,  # (distances, rows), or IGNORE
        at_random: bool,
    ) -> tuple[Tensor, Tensor]:
        """The sum of the probes' losses, and an estimate of each one's loss over the whole vocabulary."""
        words, kept, targets = self.draw(at_random), targets != IGNORE, targets.clamp(min=0)
        biases = (biases + self.correction).view(*vectors.shape[:2], -1)
        places = torch.searchsorted(words, targets).clamp(max=len(words) - 1)
        missing = words[places] != targets
        # A target that was not drawn takes the spare place, whose logit is one more column of the input.
        own_bias = biases[:, torch.arange(len(targets), device=targets.device)[:, None], targets]
        own = torch.linalg.vecdot(vectors, weight[targets].to(vectors.dtype)) + own_bias
        x = torch.cat([vectors, own.where(missing, NEVER).to(vectors.dtype)[..., None]], 3).flatten(0, 1)
        places = places.masked_fill(missing, len(words)).where(kept, IGNORE)
        terms = list(
            map(FutureWords, x, cycle(places), F.pad(biases.index_select(2, words), (0, 1)).flatten(0, 1))
        )
        total, losses = joint_loss(terms, [1.0] * len(x), torch.block_diag(weight[words], weight.new_ones(1)))
        raised = (self.correction[targets] * kept).sum(1) / kept.sum(1).clamp(min=1)
        return total, losses.view(vectors.shape[:2]) + raised
