"""Getting a model ready to be used."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import load
from prescient_fast.ops.devices import choose_device
from prescient_fast.ops.precision import split_fp32, strict_fp32

ModelOrFolder = LanguageModel | Path | str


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
        with (
            torch.no_grad(),
            strict_fp32(),
            split_fp32(),
            torch.autocast(device.type, torch.bfloat16, enabled=half),
        ):
            yield
    finally:
        for module in training:
            module.training = True


def word_modules(model: LanguageModel) -> dict[int, tuple[str, Tensor]]:
    """For each n that has a +n word module: the name of its vectors, and its bias."""
    pairs = enumerate(zip(model.config.futures, model.futures, strict=True))
    return {
        f.distance: (f"future{index}", module.bias) for index, (f, module) in pairs if module.bias is not None
    }


def check_layers(layers: Iterable[int], depth: int) -> None:
    for layer in layers:
        if not 1 <= layer <= depth:
            raise UserError(f"there is no layer {layer}: the model's layers are 1 to {depth}")
