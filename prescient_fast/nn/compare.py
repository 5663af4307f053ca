"""Stock beside converted, on the user's own model, inputs and device."""

import statistics
import time
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from prescient_fast.nn.trial import Trial, environment, restored_random_state
from prescient_fast.ops.memory import peak_bytes

SECONDS = 1.0  # of timing, unless the fewest calls take longer
FEWEST_CALLS = 3
KINDS = ("stock", "converted")


class Figures(NamedTuple):
    milliseconds: float
    peak_megabytes: float | None
    output_error: float | None
    gradient_error: float | None


class Comparison(NamedTuple):
    stock: Figures
    converted: Figures

    @property
    def speedup(self) -> float:
        return self.stock.milliseconds / self.converted.milliseconds


def compare(model: nn.Module, /, *inputs: Any, **keywords: Any) -> Comparison:
    """Print the time, peak memory and error of `model(*inputs, **keywords)`, on torch's LSTMs and on ours.

    A model in training mode runs forward and backward, and one in eval mode forward only. Only copies are
    run, so the model, converted or not, and the random state stay as they are.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"compare takes a torch.nn.Module and its inputs, not a {type(model).__name__}")
    with restored_random_state():
        trial = partial(Trial, model, inputs, keywords)
        exact = trial("fp64").run_without_dropout()
        errors = [list(map(_error, trial(kind).run_without_dropout(), exact)) for kind in KINDS]
        direction = "forward and backward" if exact[1] else "forward only"
        del exact
        trials = [trial(kind) for kind in KINDS]
        device, times = trials[0].device, _milliseconds(trials)
        with environment("KINETO_LOG_LEVEL", "6"):  # or the profiler would announce its start and its end
            peaks = [peak_bytes(each.run, device) for each in trials]
    megabytes = [None if peak is None else peak / 2**20 for peak in peaks]
    result = Comparison(*(Figures(t, m, *e) for t, m, e in zip(times, megabytes, errors, strict=True)))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"the {device.type.upper()}"
    print(f"{type(model).__name__} on {name}, {direction}")
    print(_table(result))
    return result


def _milliseconds(trials: list[Trial]) -> list[float]:
    """Each one's median. They take turns, so that a busy machine slows both."""
    for trial in trials:
        trial.run()  # compiles the kernels
    times: list[list[float]] = [[] for _ in trials]
    end = time.perf_counter() + SECONDS
    while len(times[0]) < FEWEST_CALLS or time.perf_counter() < end:
        for trial, own in zip(trials, times, strict=True):
            own.append(1e3 * trial.seconds())
    return [statistics.median(own) for own in times]


def _error(values: list[Tensor], exact: list[Tensor]) -> float | None:
    """Relative L2 error of all together, since a single gradient may rightly be zero."""
    if not exact or [value.shape for value in values] != [value.shape for value in exact]:
        return None
    error, size = 0.0, 1e-300
    for value, right in zip(values, exact, strict=True):
        finite = right.isfinite()  # masked logits are not
        error += (value.double() - right)[finite].square().sum().item()
        size += right[finite].square().sum().item()
    return (error / size) ** 0.5


def _table(result: Comparison) -> str:
    titles = ["time, ms", "peak memory, MB", "output error", "gradient error"]
    lines = [f"{'':16}{'torch':>11}{'converted':>11}"]
    for title, style, stock, ours in zip(titles, [".3f", ".2f", ".1e", ".1e"], *result, strict=True):
        if stock is not None and ours is not None:
            lines.append(f"{title:16}{stock:>11{style}}{ours:>11{style}}")
    return "\n".join([*lines, f"Converted, it runs at {result.speedup:.2f} times torch's speed."])
