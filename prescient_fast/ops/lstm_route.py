"""The one choice of how an LSTM call runs: its kernels, their tiles, and the reason."""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from prescient_fast import gpu as gpus
from prescient_fast.ops.backend import device_obstacle, dtype_obstacle, requested_backend
from prescient_fast.ops.first_use import can_check, first_use_obstacle
from prescient_fast.ops.lstm_check import check_layers
from prescient_fast.ops.precision import (
    autocast_dtype,
    autocasting,
    matmul_allows_tf32,
    matmul_sums_in_fp16,
    splitting,
    tf32_in_lstm,
)
from prescient_fast.ops.stack import Call
from prescient_fast.ops.step import step_obstacle, step_reason

if TYPE_CHECKING:
    from prescient_fast.kernels.tile_rule import Plan

_FEW_STEPS = 8
_MOST_STEPS = 2**22  # the kernels count (steps * programs) in 32 bits
_CUDNN_PERSISTENT_UNITS = 128
_MOST_STRICT_WORK = 2**25  # sequences * units²: an estimate of where a step costs more than its two launches


class Route(NamedTuple):
    path: str  # "torch", "step", or the name of the forward pass's kernel
    reason: str
    plan: "Plan | None" = None


routes: dict[Hashable, Route] = {}


def route_settings(x: torch.Tensor) -> Hashable:
    """Everything outside a call's arguments, and besides the GPU, that decides its dtypes or its route."""
    autocast = autocasting(x) and (autocast_dtype(x), torch.backends.cudnn.enabled)
    fp32 = x.dtype == torch.float32 and (tf32_in_lstm(x), matmul_allows_tf32(), splitting.allowed)
    return requested_backend(), autocast, fp32, matmul_sums_in_fp16()


def choose_route(call: Call, device: torch.device, persistent: bool = False) -> Route:
    """With `persistent`, a recurrence kernel wherever one can run, even if something else is faster."""
    backend = requested_backend()
    if splitting.allowed and call.dtype == torch.float32 and not (call.tf32 or call.gradients):
        call = call._replace(split=True)
    mixed = call.dtype == torch.float32 and not call.tf32 and matmul_allows_tf32()
    key = (call, device, gpus.pretence, backend, persistent, mixed, matmul_sums_in_fp16())
    if (route := routes.get(key)) is None:
        route = _choose(call, device, persistent, persistent or backend == "triton", mixed)
        if len(routes) > 4096:  # lengths and batch sizes may never repeat
            routes.clear()
        if can_check(device):
            routes[key] = route
    return route


def _choose(call: Call, device: torch.device, persistent: bool, forced: bool, mixed: bool) -> Route:
    if obstacle := device_obstacle(device) or dtype_obstacle(device, call.dtype) or size_obstacle(call):
        return Route("torch", obstacle)
    precision = "TF32's precision in fp16 products" if call.tf32 else str(call.dtype)
    precision += " as a high and a low fp16" * call.split
    if call.steps < _FEW_STEPS and not persistent and step_obstacle(call, device) is None:
        return Route("step", step_reason(call, device))

    if (call.tf32 or call.dtype == torch.float16) and matmul_sums_in_fp16():
        return Route("torch", "allow_fp16_accumulation would cost our matrix products their accuracy")

    faults: dict[str, str] = {}
    while plan := _plan(call, device, faults):
        if not forced and (obstacle := _speed_obstacle(call, plan, mixed)):
            return Route("torch", "; ".join([*faults.values(), obstacle]))
        if not (fault := _first_use(call, plan, device)):
            return Route(
                plan.forward.tile.name, "; ".join([precision, *_tiles(call, plan), *faults.values()]), plan
            )
        faults |= fault
    return Route("torch", "; ".join(faults.values()))


def size_obstacle(call: Call) -> str | None:
    if call.steps * call.batch * call.inputs == 0:
        return "the input is empty"
    gates = 4 * call.directions * (call.hidden + 128)
    terms = (max(call.inputs, call.hidden) + 128) * (1 + call.split)
    scratch = 32 * gates * (call.batch + 128)  # the most that any kernel exchanges through
    sizes = (gates * terms, scratch, terms * (call.batch + 128), (call.steps + 2) * call.batch + 2048)
    if call.steps > _MOST_STEPS or any(size >= 2**31 for size in sizes):
        return "one step, the weights or the number of steps is too large for the kernels' indices"
    return None


def _plan(call: Call, device: torch.device, barred: dict[str, str]) -> "Plan | None":
    from prescient_fast.kernels.layer import padded_width
    from prescient_fast.kernels.tile_rule import Plan, choose_pass
    from prescient_fast.kernels.wavefront.rule import choose_wavefront

    gpu: Any = gpus.describe(device)
    itemsize = 2 if call.tf32 else call.dtype.itemsize
    passes = []
    for backward in (False, True)[: 1 + call.gradients]:
        shape = (call.batch, padded_width(call.hidden), call.directions, itemsize)
        if (chosen := choose_pass(*shape, backward, gpu, barred, call.split)) is None:
            return None
        if call.directions == 1 and itemsize == 2:
            shape = (call.steps, call.batch, call.hidden, call.layers)
            chosen = choose_wavefront(chosen, *shape, backward, gpu, barred) or chosen
        passes.append(chosen)
    return Plan(passes[0], passes[1] if call.gradients else None, call.tf32 or call.split)


def _speed_obstacle(call: Call, plan: "Plan", mixed: bool) -> str | None:
    if call.resets or call.every_layer:  # cuDNN has neither
        return None
    if mixed:
        return "TF32 is forbidden for LSTMs but allowed for the matrix products that ours would use"
    strict = call.dtype == torch.float32 and not call.tf32
    if strict and call.hidden <= _CUDNN_PERSISTENT_UNITS and not call.packed:
        return f"without TF32, cuDNN's persistent kernels are faster up to {_CUDNN_PERSISTENT_UNITS} units"
    if call.split and call.steps > 1:
        return None
    if strict and call.batch * call.directions * call.hidden**2 > _MOST_STRICT_WORK:
        return "without TF32, a step this large is arithmetic, at which cuDNN's products are faster"
    if call.steps < _FEW_STEPS and (
        call.steps == 1 or plan.forward.launches(call.batch, call.directions) > 1
    ):
        return f"under {_FEW_STEPS} steps of this size do not repay preparing the weights"
    return None


def _first_use(call: Call, plan: "Plan", device: torch.device) -> dict[str, str]:
    """The kernel that fails its check, if one does, and how."""
    if not any(chosen and chosen.feeders for chosen in plan[:2]):
        call = call._replace(layers=1, dropout=False)  # every layer's walk is compiled alike
    variant = call._replace(steps=0, batch=0)
    for backward, chosen in enumerate(plan[:2]):
        if chosen is not None:
            name = "wavefront" if chosen.feeders else chosen.tile.name
            check = partial(check_layers, call, plan, device, bool(backward))
            if fault := first_use_obstacle(name, (variant, chosen.tile, backward), device, check):
                return {name: fault}
    return {}


def _tiles(call: Call, plan: "Plan") -> list[str]:
    words = []
    for way, chosen in (("forward", plan.forward), ("backward", plan.backward)):
        if chosen is not None:
            tile, launches = chosen.tile, chosen.launches(call.batch, call.directions)
            words.append(f"{way} on {tile.name}, in tiles of {tile.units} units by {tile.rows} sequences")
            if getattr(tile, "stepwise", False):
                words[-1] += ", one launch a step, as its programs cannot all be resident"
            elif chosen.feeders:
                words[-1] += f", all layers as a wavefront in chunks of {chosen.chunk} steps"
            elif launches > 1:
                words[-1] += f", in {launches} launches"
    return words
