"""A layer's gates, which follow from its input and its previous output in one product."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

GATES = "ifgo"  # as in torch: the input gate, forget gate, candidate and output gate


def gates(lstm: nn.LSTM, x: Tensor, previous: Tensor, suffix: str = "_l0") -> dict[str, Tensor]:
    """After activation. Call `lstm` first: its hooks may bring its weights up to date."""
    sums = [
        F.linear(source, getattr(lstm, f"weight_{side}{suffix}"), getattr(lstm, f"bias_{side}{suffix}", None))
        for side, source in (("ih", x), ("hh", previous))
    ]
    parts = zip(GATES, torch.add(*sums).chunk(4, -1), strict=True)
    return {kind: part.tanh() if kind == "g" else part.sigmoid() for kind, part in parts}


def previous_outputs(outputs: Tensor, initial: Tensor) -> Tensor:
    return torch.cat([initial[None].to(outputs.dtype), outputs[:-1]])
