"""A model's folder: `config.json`, `model.safetensors` and `vocab.txt`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from prescient_fast.corpus.tokenizer import Tokenizer
from prescient_fast.corpus.vocabulary import Vocabulary, read_words, write_words
from prescient_fast.errors import UserError
from prescient_fast.files import atomic_folder, read_json, write_json
from prescient_fast.model.config import FutureConfig, ModelConfig, PredictorConfig
from prescient_fast.model.language_model import LanguageModel

CONFIG, WEIGHTS, WORDS = "config.json", "model.safetensors", "vocab.txt"


def save(model: LanguageModel, folder: Path | str) -> None:
    """Write `model` to `folder`, which may be new, empty or an earlier saved model."""
    folder = Path(folder)
    if folder.is_dir() and {file.name for file in folder.iterdir()} - {CONFIG, WEIGHTS, WORDS}:
        raise UserError(f"{folder} holds files that are not a saved model's: choose another folder")
    # Cloned, because cuDNN keeps a layer's weights in one buffer and safetensors refuses shared memory.
    weights = {name: value.to("cpu", copy=True).contiguous() for name, value in model.state_dict().items()}
    config = {"model": asdict(model.config), "tokenizer": asdict(model.vocabulary.tokenizer)}
    with atomic_folder(folder) as draft:
        write_json(draft / CONFIG, config)
        write_words(draft / WORDS, model.vocabulary.words)
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(weights))


def load(folder: Path | str, device: torch.device | str = "cpu") -> LanguageModel:
    """Open a saved model, in eval mode, with its `.vocabulary`."""
    folder = Path(folder)
    if not (folder / CONFIG).is_file():
        raise UserError(f"{folder} is not a saved model: it has no {CONFIG}")
    saved = read_json(folder / CONFIG)
    words = read_words(folder / WORDS)
    try:
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{folder / WEIGHTS} is missing or damaged: {error}") from error
    if "output_bias" in weights and (rows := weights["output_bias"].numel()) != len(words):
        raise UserError(f"{folder / WORDS} has {len(words):,} words, but the model has {rows:,}")
    try:
        vocabulary = Vocabulary(words, Tokenizer(**saved["tokenizer"]))
        with torch.device("meta"):  # draws no random numbers and takes no memory
            model = LanguageModel(_model_config(**saved["model"]), vocabulary)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{CONFIG} lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise UserError(f"{folder} is damaged: {cause}") from error
    _check_weights(weights, model, folder)
    model.load_state_dict(weights, assign=True)
    return model.to(device).eval()


def _check_weights(weights: dict[str, torch.Tensor], model: LanguageModel, folder: Path) -> None:
    expected = {name: tuple(value.shape) for name, value in model.state_dict().items()}
    found = {name: tuple(value.shape) for name, value in weights.items()}
    for name in expected | found:
        if found.get(name) != expected.get(name):
            shapes = (
                f"{found.get(name, 'absent')} in {WEIGHTS} and {expected.get(name, 'absent')} in {CONFIG}"
            )
            raise UserError(f"{folder} is damaged: {name} is {shapes}")
        if not weights[name].is_floating_point() or weights[name].sum().isnan():
            raise UserError(f"{folder} is damaged: {name} does not hold real numbers")


def _model_config(
    hidden_sizes: list[int], futures: list[dict[str, Any]], predictor: dict[str, Any] | None, **rest: Any
) -> ModelConfig:
    return ModelConfig(
        hidden_sizes=tuple(hidden_sizes),
        futures=tuple(FutureConfig(**future) for future in futures),
        predictor=PredictorConfig(**predictor) if predictor else None,
        **rest,
    )
