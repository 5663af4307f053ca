"""What an output is made from, for the rule that a command replaces only its own results."""

import hashlib
import io
import os
import pickle
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from prescient_fast.analysis.interventions import Intervention
from prescient_fast.outputs import Job


def job_for(
    command: str,
    model: object,
    text: object,
    interventions: Sequence[Intervention],
    options: tuple[object, ...],
) -> Job:
    """Files are known by their contents, and what was given in memory by a digest."""
    given = [model, text, *(change.mean_of for change in interventions)]
    sources = [Path(each) if isinstance(each, str) and os.path.exists(each) else each for each in given]  # noqa: PTH110
    files = [source for source in sources if isinstance(source, Path)]
    in_memory = [source for source in sources if not isinstance(source, Path)]
    try:
        digest = _Digester.digest([in_memory, list(interventions), options])
    except (
        TypeError,
        ValueError,
        AttributeError,
        pickle.PicklingError,
    ):  # a generator is like no other input
        digest = uuid.uuid4().hex
    return Job(command, files, {"digest": digest})


class _Digester(pickle.Pickler):
    @classmethod
    def digest(cls, value: object) -> str:
        pickler = cls(data := io.BytesIO())
        pickler.fast = True  # by value alone, so that equal inputs give equal bytes
        pickler.dump(value)
        return hashlib.sha256(data.getbuffer()).hexdigest()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, nn.Module):
            return tuple, ([*value.state_dict().items(), getattr(value, "vocabulary", None)],)
        if isinstance(value, Tensor):
            data = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return tuple, ([tuple(value.shape), hashlib.sha256(data.data).digest()],)
        return NotImplemented
