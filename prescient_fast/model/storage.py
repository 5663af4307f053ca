"""A model's folder: `config.json`, `model.safetensors` and `vocab.txt`."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from prescient_fast.corpus.tokenizer import Tokenizer
from prescient_fast.corpus.vocabulary import Vocabulary, read_words, write_words
from prescient_fast.errors import DamagedFile, UserError
from prescient_fast.files import atomic_folder, read_json, write_json
from prescient_fast.model.config import FutureConfig, ModelConfig, PredictorConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.tensor_files import load_tensors, save_tensors

CONFIG, WEIGHTS, WORDS = "config.json", "model.safetensors", "vocab.txt"


def save(model: LanguageModel, folder: Path | str) -> None:
    """Write `model`'s three files in `folder`, over any of the same names."""
    config = {"model": asdict(model.config), "tokenizer": asdict(model.vocabulary.tokenizer)}
    metadata = {"words": _checksum(model.vocabulary.words), "counts": json.dumps(model.vocabulary.counts)}
    with atomic_folder(Path(folder)) as draft:
        write_json(draft / CONFIG, config)
        write_words(draft / WORDS, model.vocabulary.words)
        save_tensors(draft / WEIGHTS, model.state_dict(), metadata)


def load(folder: Path | str, device: torch.device | str = "cpu") -> LanguageModel:
    """Open a saved model, in eval mode, with its `.vocabulary`."""
    folder = Path(folder)
    if not (folder / CONFIG).is_file():
        raise UserError(f"{folder} is not a saved model: it has no {CONFIG}")
    saved = read_json(folder / CONFIG)
    words = read_words(folder / WORDS)
    weights, metadata = load_tensors(folder / WEIGHTS)
    if "output_bias" in weights and (rows := weights["output_bias"].numel()) != len(words):
        raise UserError(f"{folder / WORDS} has {len(words):,} words, but the model has {rows:,}")
    if metadata.get("words") not in (None, _checksum(words)):
        raise DamagedFile(
            f"{folder / WORDS} is damaged: it is not the vocabulary that {WEIGHTS} was saved with"
        )
    try:
        vocabulary = Vocabulary(
            words, Tokenizer(**saved["tokenizer"]), json.loads(metadata.get("counts", "null"))
        )
        with torch.device("meta"):  # draws no random numbers and takes no memory
            model = LanguageModel(_model_config(**saved["model"]), vocabulary)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{CONFIG} lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise UserError(f"{folder} is damaged: {cause}") from error
    _check_weights(weights, model, folder)
    model.load_state_dict(weights, assign=True)
    return model.to(device).eval()


def _checksum(words: list[str]) -> str:
    """Of the words and not of their file, whose line ends may change on the way to another machine."""
    return f"{zlib.crc32(json.dumps(words).encode()):08x}"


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
