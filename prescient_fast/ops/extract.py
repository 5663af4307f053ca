"""States by token instead of by step and sequence, through the extension in csrc/ or plain PyTorch.

Nothing here waits for the device, so it can all be captured in a CUDA graph.
"""

import importlib
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prescient_fast.ops.backend import requested_backend
from prescient_fast.ops.first_use import first_use_obstacle


class Spans(NamedTuple):
    """Where the sequences of a padded batch go in a table with one row per token. Both are (batch,) int64."""

    starts: Tensor  # the row of each sequence's first step; rows outside the table are left out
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
    out: Tensor,  # (rows, width), contiguous, of any floating dtype
) -> None:
    """`out[starts[b] + t] = states[t, b]` for every step that is not padding."""
    if states.shape[2:] != out.shape[1:]:
        raise ValueError(f"states of shape {tuple(states.shape)} do not fit rows of {tuple(out.shape[1:])}")
    spans = _checked(states, spans, out)
    if extension_obstacle(out.device):
        return reference_gather_rows(states.detach(), spans, out)
    states = states if states.stride(2) == 1 else states.contiguous()
    source, target = (getattr(_extension().Dtype, str(t.dtype).removeprefix("torch.")) for t in (states, out))
    layout = _layout(states, spans, out)
    _extension().gather_rows(layout, states.data_ptr(), source, out.data_ptr(), target, _queue(out.device))


def reference_gather_rows(states: Tensor, spans: Spans, out: Tensor) -> None:
    if not (states.numel() and out.numel()):
        return
    steps = torch.arange(len(states), device=out.device)[:, None]
    rows = (spans.starts + steps).flatten()
    kept = (steps < spans.lengths).flatten() & (rows >= 0) & (rows < len(out))
    # Dropping the padding would wait for its count. It repeats a real step instead, or else row 0 itself.
    slots = torch.where(kept, torch.arange(len(kept), device=out.device), kept.byte().argmax())
    values = states.flatten(0, 1)[slots].to(out.dtype)
    out[rows[slots] * kept.any()] = torch.where(kept.any(), values, out[:1])


def extension_obstacle(device: torch.device) -> str | None:
    """Why plain PyTorch does this work on `device`, or None if the extension does."""
    if requested_backend() == "torch":
        return "PRESCIENT_BACKEND is torch"
    if _extension() is None:
        return "the extension is not built: install again with nvcc on the PATH"
    if device.type == "cpu":
        return None
    if device.type != "cuda" or torch.version.hip:
        return "the extension needs a CPU or an NVIDIA GPU"
    device = torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
    return _device_error(device.index) or first_use_obstacle(
        "extraction", None, device, _beside_the_reference
    )


def _beside_the_reference(generator: torch.Generator) -> tuple[list[tuple[Tensor, Tensor]], float]:
    """A small uneven batch. Both only copy, so they must agree exactly."""
    states = torch.randn(5, 3, 40, generator=generator, device=generator.device)
    spans = Spans.end_to_end(torch.tensor([5, 2, 4], device=states.device))
    rows = states.new_zeros(2, 11, 40).half()
    gather_rows(states, spans, rows[0])
    reference_gather_rows(states, spans, rows[1])
    return [(rows[0], rows[1])], 0.0


@cache
def _extension() -> Any:
    try:
        return importlib.import_module("prescient_fast._extract")
    except ImportError:
        return None


@cache
def _device_error(index: int) -> str | None:
    return _extension().device_error(index) or None


def _checked(source: Tensor, spans: Spans, out: Tensor) -> Spans:
    """The extension sees only addresses, so all that it assumes is made sure of here."""
    if source.device != out.device or out.dim() != 2 or not out.is_contiguous():
        raise ValueError("`out` must be a contiguous matrix on its source's device")
    if any(part.shape != source.shape[1:2] for part in spans):
        raise ValueError(f"a batch of {source.shape[1]} needs as many starts and lengths")
    return Spans(*(part.to(out.device, torch.int64).contiguous() for part in spans))


def _layout(source: Tensor, spans: Spans, out: Tensor) -> Any:
    addresses = (part.data_ptr() for part in spans)
    return _extension().Layout(*source.shape[:2], *source.stride()[:2], *addresses, *out.shape)


def _queue(device: torch.device) -> Any:
    if device.type == "cpu":
        return _extension().Queue(-1, 0)
    return _extension().Queue(device.index, torch.cuda.current_stream(device).cuda_stream)
