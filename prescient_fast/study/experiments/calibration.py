"""Which sources are probed, and what is fitted to a sample of them before any probe trains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.ops.precision import strict_fp32
from prescient_fast.study.experiments.base import initial_model
from prescient_fast.study.experiments.sources import PROJECTED, UNTRAINED, WEIGHTED, Context, Rows, Sources
from prescient_fast.study.training.batches import Batches
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.store import Saved

SAMPLE_TOKENS = 2**14
ARORA_A = 1e-3  # in the weighted embedding, a word counts a / (a + its probability)


class Calibration(NamedTuple):
    sources: Sources
    scales: dict[str, Tensor]  # by source: what brings each unit to about unit size
    constants: dict[int, Tensor]  # by window: the one vector with the best mean cosine


def calibrate(base: LanguageModel, counts: np.ndarray, batches: Batches, lab: Lab) -> Calibration:
    settings = lab.settings
    layers = [f"h{number}" for number in range(1, len(base.layers) + 1)]
    weights = torch.from_numpy(ARORA_A / (ARORA_A + counts / counts.sum())).to(base.embedding)
    sources = Sources(base, [*layers, WEIGHTED], context=Context(weights, settings.probes.context))
    projected = [WEIGHTED]
    if settings.controls:
        controls = [*(f"c{h[1:]}" for h in layers), "embedding", *(h + UNTRAINED for h in layers)]
        sources = replace(sources, names=[*sources.names, *controls], untrained=initial_model(lab))
        projected += [h + PROJECTED for h in layers]

    # Stored, because another machine's eigenvectors may differ in sign from those the probes have learnt.
    saved = lab.store.once("calibration", lambda: _fit(sources, projected, batches, lab))
    # Laid out alike whether fitted or read back, as a product's rounding depends on the layout.
    fitted = {key: value.contiguous().to(lab.device, copy=True) for key, value in saved.tensors.items()}
    names = list(dict.fromkeys([*sources.names, *projected]))
    return Calibration(
        replace(sources, names=names, projections={name: fitted[f"projection {name}"] for name in projected}),
        {name: fitted[f"scale {name}"] for name in names},
        {window: fitted[f"constant {window}"] for window in settings.probes.windows},
    )


def _fit(sources: Sources, projected: list[str], batches: Batches, lab: Lab) -> Saved:
    model, windows, fitted = sources.model, lab.settings.probes.windows, {}
    length = max(1, SAMPLE_TOKENS // lab.settings.recipe.batch_size)
    tokens = torch.from_numpy(replace(batches, length=length).windows(range(1), max(windows))[0])
    with strict_fp32():
        rows: Rows = sources.rows(tokens.to(lab.device), max(windows), sources.zero_state(tokens.shape[1]))[0]
    for name in projected:
        x = rows.sources[name.removesuffix(PROJECTED)]
        if name == WEIGHTED:
            common = _principal_axes(x, 1)
            projection = torch.eye(len(common), device=x.device) - common @ common.T
        else:
            projection = _principal_axes(x - x.mean(0), min(model.config.hidden_sizes))
        fitted[f"projection {name}"], rows.sources[name] = projection, x @ projection
    for name, x in rows.sources.items():
        sizes = x.square().mean(0).sqrt()  # floored, so that a dead unit's noise is not blown up
        fitted[f"scale {name}"] = 1 / sizes.clamp(min=max(sizes.median().item() / 2, 1e-6))
    for window in windows:
        means = F.embedding_bag(rows.targets[:, :window].contiguous(), model.embedding)
        fitted[f"constant {window}"] = F.normalize(F.normalize(means).mean(0), dim=0)
    return Saved(None, fitted)


def _principal_axes(x: Tensor, count: int) -> Tensor:
    """(width, count), the strongest last."""
    return torch.linalg.eigh((x.T @ x).cpu().double()).eigenvectors[:, -count:].to(x)
