"""Many probes at once: those of one shape share each matrix product."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prescient_fast.gpu import aligned
from prescient_fast.model.config import FutureKind
from prescient_fast.model.future import FutureModule
from prescient_fast.ops.precision import autocast_dtype


class Task(NamedTuple):
    """What one probe reads and predicts."""

    source: str
    kind: FutureKind
    distance: int  # the n of word +n, or the window of a bag
    repeat: int = 0  # the same task, trained again with other random numbers

    @property
    def horizon(self) -> int:
        """How many words it looks ahead, the next one included."""
        return self.distance + (self.kind == "word")


ByTask = dict[Task, Tensor]  # a value for each row


def run_probes(
    probes: Mapping[Task, FutureModule], states: Mapping[str, Tensor], dropout: float = 0.0
) -> Iterator[tuple[list[int], list[Task], Tensor]]:
    """Each probe's own `forward` on `states`, (rows, width) by source.

    One dropout mask serves all, and the probes of one source must have the same `scale`.
    Yields groups of one kind: the distances, the tasks, and their vectors (sources, distances, rows, width).
    """
    mask, first = None, states[next(iter(probes)).source]
    for distances, tasks in _of_one_shape(probes, most_at_once(first.device) // len(first)):
        modules, firsts = [probes[task] for task in tasks], tasks[:: len(distances)]
        x = torch.stack([states[task.source] for task in firsts])
        hidden = F.gelu(_hidden_layers(modules, x, torch.stack([probes[task].scale for task in firsts])))
        if dropout:
            mask = F.dropout(torch.ones_like(hidden[0]), dropout) if mask is None else mask
            hidden = hidden * mask
        weights, biases = _stacked([module.out for module in modules])
        # With the weights on the left, every gradient comes back in the layout that it is needed in.
        vectors = torch.baddbmm(biases[..., None], weights, hidden).mT.contiguous()
        yield distances, tasks, vectors.unflatten(0, (len(firsts), -1))


def most_at_once(device: torch.device) -> int:
    """Hidden units or logits in hand at a time. A CPU wants them in cache, and a GPU few launches."""
    return 2**22 if device.type == "cpu" else 2**27


def window_directions(targets: Tensor, windows: Sequence[int], embedding: Tensor) -> Tensor:
    """(windows, rows, width): unit vectors along the mean embedding of each row's first so many targets."""
    means = [F.embedding_bag(targets[:, :window].clamp(min=0), embedding) for window in windows]
    return F.normalize(torch.stack(means), dim=2)


def cosines(vectors: Tensor, directions: Tensor) -> Tensor:
    """With unit vectors. It makes fewer fp32 copies of `vectors` than `F.cosine_similarity` does."""
    lengths = torch.linalg.vector_norm(vectors, dim=-1, dtype=torch.float32)
    return (vectors * directions).sum(-1) / lengths.clamp(min=1e-8)


def _of_one_shape(probes: Mapping[Task, FutureModule], units: int) -> Iterator[tuple[list[int], list[Task]]]:
    by_source: dict[Task, list[Task]] = {}
    for task in probes:
        by_source.setdefault(task._replace(distance=0), []).append(task)
    by_shape: dict[tuple, list[Task]] = {}
    for tasks in by_source.values():
        shape = tasks[0].kind, *probes[tasks[0]].hidden.weight.shape, *(task.distance for task in tasks)
        by_shape.setdefault(shape, []).extend(tasks)
    for (_, hidden, _, *distances), tasks in by_shape.items():
        size = len(distances) * max(1, units // (len(distances) * hidden))
        yield from ((distances, tasks[first : first + size]) for first in range(0, len(tasks), size))


def _hidden_layers(modules: list[FutureModule], x: Tensor, scales: Tensor) -> Tensor:
    """(probes, hidden, rows), from (sources, rows, width).

    The tensor cores want a width that is a multiple of 8. The padding is ones, which carry the biases.
    """
    dtype, padding = autocast_dtype(x), aligned(x.shape[2] + 1) - x.shape[2]
    x = F.pad((x * scales[:, None]).to(dtype), (0, padding), value=1.0)
    weights, biases = _stacked([module.hidden for module in modules])
    weights = torch.cat([weights.to(dtype), F.pad(biases[..., None].to(dtype), (0, padding - 1))], 2)
    return (weights.view(len(x), -1, x.shape[2]) @ x.mT).view(len(modules), -1, x.shape[1])


def _stacked(layers: list[nn.Linear]) -> tuple[Tensor, Tensor]:
    return torch.stack([layer.weight for layer in layers]), torch.stack([layer.bias for layer in layers])
