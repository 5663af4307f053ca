"""Language models from pytorch/examples' word_language_model, colorlessgreenRNNs and awd-lstm-lm."""

import re
from pathlib import Path

import torch
from torch import Tensor

from prescient_fast.corpus.text import read_lines
from prescient_fast.corpus.tokenizer import EOS
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.importing.torch_file import read_tensors
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import save

EMBEDDING = "encoder.weight"
SPLIT_SOFTMAX_ABOVE = 75_000  # words, in awd-lstm-lm
NAMES = {EMBEDDING: "embedding", "decoder.weight": "decoder", "decoder.bias": "output_bias"}
STACKED = re.compile(r"rnn\.(?P<weight>\w+_[ih]h)_l(?P<layer>\d+)")
AWD = re.compile(r"rnns\.(?P<layer>\d+)\.(?:module\.)?(?P<weight>\w+_[ih]h)_l0(?:_raw)?")


def import_checkpoint(
    checkpoint: Path | str, vocab: Path | str, out: Path | str | None = None, *, encoding: str = "utf-8"
) -> LanguageModel:
    """Convert a state dict or a pickled model, on the CPU, and save it to `out` if that is given.

    `vocab` is a file with one word a line, or the folder of the corpus that the model was trained on.
    """
    tensors = read_tensors(Path(checkpoint))
    try:
        weights = _our_weights(tensors)
        config = _config(weights)
    except UserError as error:
        raise UserError(f"cannot import {checkpoint}: {error}") from None
    words = _read_vocabulary(Path(vocab), encoding)
    if len(words) != len(weights["embedding"]):
        raise UserError(f"{vocab} has {len(words):,} words, but the model has {len(weights['embedding']):,}")
    with torch.device("meta"):
        model = LanguageModel(config, Vocabulary(words))
    shapes = [{(name, tuple(w.shape)) for name, w in each.items()} for each in (weights, model.state_dict())]
    if odd := shapes[0] ^ shapes[1]:
        raise UserError(f"cannot import {checkpoint}: {min(odd)[0]} is missing or has the wrong shape")
    model.load_state_dict(weights, assign=True)
    if out is not None:
        save(model, out)
    return model.eval()


def _our_weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The model's weights under our names. It may be wrapped, or saved beside its optimiser."""
    prefixes = [name.removesuffix(EMBEDDING) for name in tensors if f".{name}".endswith(f".{EMBEDDING}")]
    if len(prefixes) != 1:
        raise UserError(f"it must hold one model with an {EMBEDDING}, and holds {len(prefixes)}")
    theirs = {
        name.removeprefix(prefixes[0]): w for name, w in tensors.items() if name.startswith(prefixes[0])
    }
    is_large_awd = any(map(AWD.fullmatch, theirs)) and theirs[EMBEDDING].shape[:1] > (SPLIT_SOFTMAX_ABOVE,)
    if is_large_awd or any(name.endswith("tail_vectors") for name in tensors):
        raise UserError("it uses AWD-LSTM's split softmax (SplitCrossEntropyLoss), which is not supported")
    weights = {}
    for name, weight in theirs.items():
        if f"{name}_raw" in theirs:  # this one is what DropConnect last left of it
            continue
        layer = STACKED.fullmatch(name) or AWD.fullmatch(name)
        if not layer and name not in NAMES:
            raise UserError(f"it has {name}, which is no part of a one-way LSTM language model")
        if not weight.isfinite().all():
            raise UserError(f"{name} is not finite")
        ours = f"layers.{layer['layer']}.{layer['weight']}_l0" if layer else NAMES[name]
        weights[ours] = weight.to(torch.float32, copy=True)
    if "decoder" not in weights:
        raise UserError("it has no decoder.weight")
    if torch.equal(weights["decoder"], weights["embedding"]):
        del weights["decoder"]
    weights.setdefault("output_bias", torch.zeros(weights["embedding"].shape[:1]))
    return weights


def _config(weights: dict[str, Tensor]) -> ModelConfig:
    sizes: list[int] = []
    while (recurrent := weights.get(f"layers.{len(sizes)}.weight_hh_l0")) is not None:
        if recurrent.dim() != 2 or len(recurrent) != 4 * recurrent.shape[1]:
            raise UserError("it is a GRU or a plain RNN, not an LSTM")
        sizes.append(recurrent.shape[1])
    if not sizes or weights["embedding"].dim() != 2:
        raise UserError("it is not an LSTM language model")
    return ModelConfig(weights["embedding"].shape[1], tuple(sizes), tied="decoder" not in weights)


def _read_vocabulary(path: Path, encoding: str) -> list[str]:
    """As the three projects number their words."""
    if (path / "vocab.txt").is_file():  # colorlessgreenRNNs keeps it in the corpus folder
        path = path / "vocab.txt"
    if not path.is_dir():
        return [word for line in read_lines(path, encoding) for word in line.split()]
    lines = (
        line for split in ("train", "valid", "test") for line in read_lines(path / f"{split}.txt", encoding)
    )
    return list(dict.fromkeys(word for line in lines for word in (*line.split(), EOS)))
