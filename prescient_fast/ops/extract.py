"""States by token instead of by step and sequence."""

from typing import NamedTuple

import torch
from torch import Tensor

IGNORE = -100  # the `ignore_index` of every loss


class Spans(NamedTuple):
    """Where the sequences of a padded batch go in a table with one row per token. Both are (batch,) int64."""

    starts: Tensor  # the row of each sequence's first step
    lengths: Tensor  # its steps that are not padding

    @classmethod
    def end_to_end(cls, lengths: Tensor) -> "Spans":
        return cls(lengths.cumsum(0) - lengths, lengths)

    def after(self, steps: int) -> "Spans":
        """The spans of what is left once `steps` steps have been read."""
        return Spans(self.starts + steps, self.lengths - steps)


def gather_rows(
    states: Tensor,  # (steps, batch, width)
    spans: Spans,
    out: Tensor,  # (rows, width), of any floating dtype
) -> None:
    """`out[starts[b] + t] = states[t, b]` for every step that is not padding."""
    t, b = _real_steps(len(states), spans)
    out[spans.starts[b] + t] = states[t, b].to(out.dtype)


def line_up_targets(
    tokens: Tensor,  # (steps, batch), int64
    spans: Spans,
    out: Tensor,  # (rows, horizon), int64
) -> None:
    """Give each token's row the words after it: column n is the +n word, or IGNORE past the end."""
    t, b = _real_steps(len(tokens), spans)
    ahead = t[:, None] + torch.arange(1, out.shape[1] + 1, device=out.device)
    known = ahead < spans.lengths[b, None].clamp(max=len(tokens))
    out[spans.starts[b] + t] = torch.where(known, tokens[ahead * known, b[:, None]], IGNORE)


def _real_steps(steps: int, spans: Spans) -> tuple[Tensor, ...]:
    return (torch.arange(steps, device=spans.lengths.device)[:, None] < spans.lengths).nonzero(as_tuple=True)
