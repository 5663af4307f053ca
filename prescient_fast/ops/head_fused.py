"""The head on the kernels: the losses and all gradients in three matrix products.

The softmax is stored once, unnormalised, and each row's factor goes into the products' small operands.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from prescient_fast.gpu import cdiv
from prescient_fast.kernels.head import gradients
from prescient_fast.kernels.head.losses import head_totals_kernel
from prescient_fast.kernels.head.tile import BAND, SIDE
from prescient_fast.kernels.launch import Launcher
from prescient_fast.ops.autograd import in_memory
from prescient_fast.ops.head_launches import Pass, sum_columns
from prescient_fast.ops.head_operands import Operands
from prescient_fast.ops.head_pass import Gradients, Wanted
from prescient_fast.ops.head_reference import Losses, Targets
from prescient_fast.tapes.player import player_of

_TOTALS = Launcher(head_totals_kernel, num_warps=8)
_FINISH = Launcher(gradients.head_finish_kernel)


def run_on_kernels(
    x: Tensor, weight: Tensor, biases: Tensor | None, targets: Targets, wanted: Wanted,
    precision: str, dtype: torch.dtype | None,  # of the total; None if only the rows' losses matter
) -> tuple[Losses, Gradients]:  # fmt: skip
    """The losses, and the total's gradients in the form that `finish` takes."""
    given = (x, weight, biases, wanted, precision, dtype)
    own = (targets.words, tuple(targets.group_weights), *targets[2:4], *map(in_memory, targets[4:]))
    losses, early = player_of("head", weight.shape).run(_run, given, own)
    return Losses(*losses), early


def _run(given: Sequence[Any], own: Sequence[Any]) -> tuple[Any, Gradients]:
    (x, weight, biases, wanted, precision, dtype), targets = given, Targets(*own)
    head = Pass(Operands(x, weight, biases, targets, precision), targets, wanted)
    operands = head.operands
    for first in range(0, operands.rows, head.step):
        head.add(operands.chunk(first, head.step))
    total = parts = head.losses
    if dtype is not None:
        total, parts = x.new_empty((), dtype=dtype), operands.floats(operands.groups)
        sizes = operands.groups, operands.size
        _TOTALS((1,), head.losses, head.row_weights, operands.group_factors, parts, total, *sizes)
    return (total, parts, head.losses), (head.dx, head.sums, head.units)


def finish(early: Gradients, upstream: Tensor | None, wanted: Wanted, shape: tuple[int, ...]) -> Gradients:
    """`shape` is (groups, vocabulary, width). With no `upstream`, the input's gradient is final already."""
    (early_dx, sums, units), (groups, vocabulary, width) = early, shape
    dx, x_size = early_dx, 0
    if early_dx is not None and upstream is not None:
        dx, x_size = torch.empty_like(early_dx, dtype=wanted.x), early_dx.numel()
    d_weight = d_biases = None
    if sums is not None and wanted.weight is not None:
        d_weight = sums.new_empty((vocabulary, width), dtype=wanted.weight)
    if sums is not None and wanted.biases is not None:
        d_biases = sums.new_empty((groups, vocabulary), dtype=wanted.biases)
    x_programs = cdiv(x_size, gradients.BLOCK.value)
    weight_programs = 0 if d_weight is None else cdiv(vocabulary, BAND)
    programs = x_programs + weight_programs + (0 if d_biases is None else groups * cdiv(vocabulary, SIDE))
    if programs:
        _FINISH(
            (programs,), early_dx if sums is None else sums, units, in_memory(upstream), early_dx,
            dx if x_size else None, d_weight, d_biases,
            x_programs, weight_programs, x_size, vocabulary, width, *sum_columns(width, groups, wanted),
        )  # fmt: skip
    return dx, d_weight, d_biases
