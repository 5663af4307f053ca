"""What runs on this machine, and whether it meets the accuracy rule here."""

import importlib.metadata
import platform
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from prescient_fast.nn.cross_entropy import linear_cross_entropy
from prescient_fast.nn.explain import explain
from prescient_fast.nn.lstm import LSTM
from prescient_fast.nn.parity import Errors, loss_errors, lstm_errors
from prescient_fast.ops.devices import choose_device


class Check(NamedTuple):
    case: str
    path: str
    errors: dict[str, Errors]


def versions(device: torch.device | None = None) -> dict[str, str]:
    device = device or choose_device()
    found = {"device": f"CPU ({platform.machine()}, {torch.get_num_threads()} threads)"}
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        found["device"] = (
            f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} multiprocessors)"
        )
        found |= {"CUDA": str(torch.version.cuda), "cuDNN": str(torch.backends.cudnn.version())}
    found["Python"] = platform.python_version()
    for package in ("prescient-fast", "torch", "triton"):
        found[package] = next(
            (d.version for d in importlib.metadata.distributions(name=package)), "not installed"
        )
    return found


def checks(device: torch.device) -> Iterator[Check]:
    """Dense and packed layers and the head in each dtype: at the poster's sizes on a GPU, small on a CPU."""
    on_gpu = device.type == "cuda"
    steps, batch, width, hidden, words = (70, 80, 400, 1150, 33278) if on_gpu else (8, 5, 20, 50, 300)
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.float16, torch.bfloat16) if on_gpu else (torch.float32,):
        name, x = str(dtype).removeprefix("torch."), torch.randn(steps, batch, width).to(device, dtype)
        packed = pack_padded_sequence(x, torch.linspace(steps, 1, batch).long())
        cases = [("LSTM", x, hidden), ("packed LSTM", packed, width)]
        if on_gpu:  # these take Solo, Relay and Step
            cases += [("LSTM", x, 100), ("LSTM", x[:, :16], 256), ("LSTM", x[:1, :16], 256)]
        for case, given, units in cases:
            shape = given.shape[:2] if isinstance(given, torch.Tensor) else (steps, batch)
            h, c = torch.randn(2, 1, shape[1], units).to(x)
            errors = lstm_errors(nn.LSTM(width, units).to(x), given, (h.tanh(), c))
            yield Check(
                f"{case} {shape[0]}x{shape[1]}x{units}, {name}",
                explain(LSTM(width, units).to(x), given),
                errors,
            )
        layer, rows = nn.Linear(width, words).to(x), x.flatten(0, 1)
        arguments = (rows, layer.weight, torch.randint(words, (len(rows),), device=device))
        errors = loss_errors(*arguments, linear_bias=layer.bias)
        yield Check(
            f"head {len(rows)}x{width}x{words}, {name}", explain(linear_cross_entropy, *arguments), errors
        )
