"""The device that a user names."""

import torch

from prescient_fast.errors import UserError


def choose_device(name: str = "auto") -> torch.device:
    """`name`, if this machine has it. "auto" is a CUDA GPU where there is one, and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if name == "cuda" else name) not in names:
        raise UserError(f"there is no device {name!r} here: choose from auto, {', '.join(names)}")
    return torch.device(name)
