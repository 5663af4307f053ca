"""The dtypes of training and of evaluation. Weights and carried states stay in fp32, as does all on a CPU."""

import torch

from prescient_fast.gpu import describe


def half_precision(device: torch.device) -> torch.autocast:
    """bf16 products, whose range needs no loss scaling."""
    return _autocast(device, torch.bfloat16)


def scoring_precision(device: torch.device) -> torch.autocast:
    """fp16 products, which keep three more bits than bf16 at the same speed."""
    return _autocast(device, torch.float16)


def _autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = (gpu := describe(device)) is not None and gpu.capability >= 80
    return torch.autocast(device.type, dtype, enabled, cache_enabled=False)  # a graph must redo its casts
