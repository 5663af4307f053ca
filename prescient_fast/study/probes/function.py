"""Reading a text with a user's function from tokens to named states, once it has proved fit to probe."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.model.stream import Carried
from prescient_fast.ops.precision import no_autocast
from prescient_fast.study.probes.sources import BASELINES, PROJECTED, WEIGHTED
from prescient_fast.study.probes.subject import UNTRAINED

StateFunction = Callable[[Tensor], Mapping[str, Tensor]]  # (steps, batch) -> each (steps, batch, width)

PAST = "tokens before"
RESERVED = (*BASELINES.values(), WEIGHTED, "embedding", "sampled", PAST)
SUFFIXES = (PROJECTED, UNTRAINED, "-myopic", "-matched")
ROUNDING = 1e-4  # a change below this share of the largest state may be a kernel's order of summing


class FunctionReader(NamedTuple):
    """The function keeps no state, so it gets `length` new tokens at a time, after those before them."""

    function: StateFunction
    start: Tensor  # (context,): what stands before a text
    length: int
    suffix: str = ""

    def zero_state(self, batch: int) -> Carried:
        return {PAST + self.suffix: self.start.repeat(batch, 1)}

    def read(self, tokens: Tensor, state: Carried) -> tuple[dict[str, Tensor], Carried]:
        context, joined = len(self.start), torch.cat([state[PAST + self.suffix].T, tokens])
        with no_autocast(tokens):  # the function chooses its own precision
            pieces = [
                dict(self.function(joined[first : first + context + self.length]))  # hooks may refill it
                for first in range(0, len(tokens), self.length)
            ]
        found = {
            name + self.suffix: torch.cat([p[name][context:] for p in pieces]).float() for name in pieces[0]
        }
        found[PAST + self.suffix] = joined.unfold(0, context, 1)[1:]
        return found, {PAST + self.suffix: found[PAST + self.suffix][-1]}

    @torch.no_grad()
    def check(self, text: np.ndarray, words: int, label: str) -> dict[str, Tensor]:
        """States of some of `text`, if each depends on its own sequence so far and on nothing else."""
        steps = torch.arange(len(self.start) + self.length, device=self.start.device)[:, None]
        columns = torch.arange(2, device=self.start.device)  # fewer than the steps, so that a swap shows
        tokens = steps.new_tensor(np.resize(text[: 2 * len(steps)], (2, len(steps)))).T.contiguous()
        states = _well_formed(self.function, tokens, label)
        mixing = (
            "mixes the sequences of a batch. Tokens are (steps, batch): a batch-first model needs tokens.T"
        )
        cuts = 1, len(steps) // 2 | 1, len(steps) - 1
        for changed, fault in [
            (steps < 0, "differs between two calls on the same tokens. Is the model in eval mode?"),
            *((columns == column, mixing) for column in range(2)),
            *((steps >= cut, "looks ahead: it changes when only later tokens do") for cut in cuts),
        ]:
            again = _well_formed(self.function, tokens.where(~changed, (tokens + 1) % words), label)
            for name, x in states.items():
                allowed = max(ROUNDING, torch.finfo(x.dtype).eps) * x.abs().amax(2).median()
                if ((again[name] - x).abs().amax(2) * ~changed).max() > allowed:
                    raise UserError(f"{name!r} of `{label}` {fault}")
        return states


def _well_formed(function: StateFunction, tokens: Tensor, label: str) -> dict[str, Tensor]:
    states = function(tokens)
    if not isinstance(states, Mapping) or not states or not all(isinstance(name, str) for name in states):
        raise UserError(
            f"`{label}` must return tensors by name, such as {{'h1': ...}}, not {type(states).__name__}"
        )
    for name, x in states.items():
        if name in RESERVED or name.endswith(SUFFIXES):
            raise UserError(f"{name!r} of `{label}` is the name of a control: call it something else")
        if not isinstance(x, Tensor) or not x.is_floating_point() or x.device != tokens.device:
            raise UserError(f"{name!r} of `{label}` must be a floating-point tensor on {tokens.device}")
        if x.dim() != 3 or x.shape[:2] != tokens.shape or not x.numel():
            raise UserError(
                f"{name!r} of `{label}` has shape {tuple(x.shape)} for {tuple(tokens.shape)} tokens: "
                "tokens are (steps, batch), and states must be (steps, batch, width)"
            )
        if not x.isfinite().all():
            raise UserError(f"{name!r} of `{label}` holds NaN or infinity")
    return dict(states)
