"""Getting a model ready to be used."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import load
from prescient_fast.nn.lstm import layer_weights
from prescient_fast.ops.devices import choose_device
from prescient_fast.ops.precision import strict_fp32

ModelOrFolder = LanguageModel | Path | str
Units = Mapping[int, Iterable[int]]  # layers count from 1, as in "h2"; units from 0, as columns do


def open_model(model: ModelOrFolder, device: str = "auto") -> LanguageModel:
    """A model stays where it is. A folder is loaded onto `device`."""
    return model if isinstance(model, LanguageModel) else load(model, choose_device(device))


@contextmanager
def inference(model: nn.Module, half: bool) -> Iterator[None]:
    """No dropout and no gradients, in bf16 or else in full precision, whatever the caller has set."""
    training = [module for module in model.modules() if module.training]
    device = next(model.parameters()).device
    model.eval()
    try:
        with torch.no_grad(), strict_fp32(), torch.autocast(device.type, torch.bfloat16, enabled=half):
            yield
    finally:
        for module in training:
            module.training = True


def word_modules(model: LanguageModel) -> dict[int, tuple[int, Tensor]]:
    """For each n that has a +n word module: its place among the future modules, and its bias."""
    pairs = enumerate(zip(model.config.futures, model.futures, strict=True))
    return {f.distance: (index, module.bias) for index, (f, module) in pairs if module.bias is not None}


def check_layers(layers: Iterable[int], depth: int) -> None:
    for layer in layers:
        if not 1 <= layer <= depth:
            raise UserError(f"there is no layer {layer}: the model's layers are 1 to {depth}")


@torch.no_grad()
def silenced(model: LanguageModel, units: Units) -> LanguageModel:
    """A copy in which `units` have no candidate, so that their cells and outputs never leave zero."""
    check_layers(units, len(model.layers))
    model = copy.deepcopy(model, {id(model.vocabulary): model.vocabulary})
    for layer, chosen in units.items():
        size, rows = model.config.hidden_sizes[layer - 1], []
        for unit in chosen:
            if not 0 <= unit < size:
                raise UserError(f"layer {layer} has no unit {unit}: its units are 0 to {size - 1}")
            rows.append(2 * size + unit)
        for weight in layer_weights(model.layers[layer - 1]):
            if weight is not None:
                weight[rows] = 0
    return model
