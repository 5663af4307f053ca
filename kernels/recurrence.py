"""Runs a recurrence on the kernel that the tile rule picks, in as many launches as the batch needs."""

import torch

from prescient_fast.kernels import portable
from prescient_fast.kernels.dot import rounded_to_tf32
from prescient_fast.kernels.tiles import HopperTile, Plan, PortableTile
from prescient_fast.kernels.timeline import Backward, Forward, Timeline


def run_recurrence(tensors: Forward | Backward, timeline: Timeline, plan: Plan) -> None:
    with torch.cuda.device_of(tensors.gates):  # Triton launches on the current device
        if isinstance(plan.tile, PortableTile) and plan.tile.tf32:
            tensors = tensors._replace(weights=rounded_to_tf32(tensors.weights))
        for first in range(0, timeline.batch, plan.sequences):
            sequences = range(first, min(first + plan.sequences, timeline.batch))
            if isinstance(plan.tile, HopperTile):
                from prescient_fast.kernels import hopper  # Gluon loads only where it is used

                hopper.launch(tensors, timeline, sequences, plan.tile)
            else:
                portable.launch(tensors, timeline, sequences, plan.tile)
