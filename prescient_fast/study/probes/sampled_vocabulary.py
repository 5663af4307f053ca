"""Training against a sample of the vocabulary (Jean et al. 2015), since all of it would be most of the work.

Each word's logit is raised by how unlikely it was to be drawn. The loss then has the same best model as the
full one.
"""

import torch
from torch import Tensor

from prescient_fast.ops.head import weighted_loss
from prescient_fast.ops.reference import Targets

FLATTENING = 0.75  # a word's chance of being drawn follows this power of its count
NEVER = -1e4  # a logit


class SampledVocabulary:
    """`size` words at a time: the frequent ones always, and some of the rest. A smaller one is kept whole."""

    def __init__(self, counts: Tensor, size: int, device: torch.device) -> None:
        drawn = min(size - 1, len(counts))  # one place is kept for a target that was not drawn
        chances = (counts.double() + 1) ** FLATTENING
        for _ in range(100):  # what a frequent word has above 1 passes to the others
            chances = (chances * drawn / chances.sum()).clamp(max=1)
        self.ends = (chances.cumsum(0) * drawn / chances.sum())[:-1].to(device)
        self.points = torch.arange(drawn, device=device, dtype=torch.float64)
        self.correction = -chances.log().float().to(device)

    def draw(self, at_random: bool) -> Tensor:
        """Word ids, in order: where evenly spaced points fall, with the chances laid end to end."""
        offset = torch.rand_like(self.points[:1]) if at_random else 0.5
        return torch.searchsorted(self.ends, self.points + offset)

    def loss(
        self,
        vectors: Tensor,  # (sources, distances, rows, width)
        weight: Tensor,  # (vocabulary, width)
        biases: Tensor,  # (sources * distances, vocabulary)
        targets: Tensor,  # (distances, rows)
        shares: Tensor,  # (distances, rows): each row's weight in its probe's loss
        words: Tensor,  # from `draw`
    ) -> tuple[Tensor, Tensor]:
        """The sum of the probes' losses, and an estimate of each one's loss over the whole vocabulary."""
        sources, distances, rows, _ = vectors.shape
        biases = (biases + self.correction).view(sources, distances, -1)
        place = torch.searchsorted(words, targets).clamp(max=len(words) - 1)
        missing = words[place] != targets
        # A target that was not drawn takes the spare place, whose logit is one more column of the input.
        own_bias = biases[:, torch.arange(distances, device=targets.device)[:, None], targets]
        own = torch.linalg.vecdot(vectors, weight[targets].to(vectors.dtype)) + own_bias
        x = torch.cat([vectors, own.where(missing, NEVER).to(vectors.dtype)[..., None]], 3)
        total, losses = weighted_loss(
            x.flatten(0, 2),
            torch.block_diag(weight[words], weight.new_ones(1, 1)),
            torch.nn.functional.pad(biases[..., words], (0, 1)).flatten(0, 1),
            Targets(
                place.masked_fill(missing, len(words)).repeat(sources, 1).flatten(),
                [rows] * sources * distances,
            ),
            shares.repeat(sources, 1).flatten(),
        )
        return total, ((losses.view(own.shape) + self.correction[targets]) * shares).sum(2)
