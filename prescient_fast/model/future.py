"""The small networks that read an LSTM's states: future modules, and model B's predictor."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prescient_fast.model.config import PredictorConfig


class FutureModule(nn.Module):
    """One hidden layer from a state to a vector of embedding size, with a word bias if it names words."""

    scale: Tensor

    def __init__(self, state_size: int, hidden_size: int, vector_size: int, words: int | None) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(state_size))  # brings each unit to about unit size
        self.hidden = nn.Linear(state_size, hidden_size)
        self.out = nn.Linear(hidden_size, vector_size)
        self.bias = None if words is None else nn.Parameter(torch.zeros(words))

    @torch.no_grad()
    def start_as(self, bias: Tensor) -> None:
        """If it names words, let it start as the model that `bias` alone makes."""
        if self.bias is not None:
            self.bias.copy_(bias)
            self.out.weight.zero_()
            self.out.bias.zero_()

    def forward(self, states: Tensor, dropout: float = 0.0) -> Tensor:
        hidden = F.gelu(self.hidden(states * self.scale.to(states.dtype)))
        return self.out(F.dropout(hidden, dropout, self.training))


class Predictor(nn.Module):
    """`last + MLP([last; future vector])`. Its last layer starts at zero, so B starts equal to its base."""

    def __init__(self, width: int, vector_size: int, config: PredictorConfig) -> None:
        super().__init__()
        self.config, self.vector_size = config, vector_size
        self.hidden = nn.Linear(width + vector_size, config.hidden_size)
        self.out = nn.Linear(config.hidden_size, width)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, last: Tensor, vector: Tensor | None, dropout: float = 0.0) -> Tensor:
        if vector is None or self.config.feed != "future":
            vector = last.new_zeros(*last.shape[:-1], self.vector_size)
            if (
                self.config.feed == "noise" and self.training
            ):  # like dropout, noise gives way to its mean in use
                vector.normal_()
        # Both at unit size, like the noise: a vector trained on cosines may have any length.
        both = torch.cat([F.rms_norm(x, x.shape[-1:], eps=1e-6) for x in (last, vector)], -1)
        hidden = F.gelu(self.hidden(both))
        return last + self.out(F.dropout(hidden, dropout, self.training))
