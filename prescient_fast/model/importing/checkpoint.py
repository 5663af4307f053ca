"""Importing an LSTM language model from another project's checkpoint."""

import warnings
from contextlib import ExitStack
from pathlib import Path

import torch

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from prescient_fast.model.importing.matching import match
from prescient_fast.model.importing.torch_file import read_tensors
from prescient_fast.model.importing.trial import check_vocabulary
from prescient_fast.model.importing.words import SPLITS, read_vocabulary
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import CONFIG, WEIGHTS, WORDS, save
from prescient_fast.outputs import Job, output_folder


def import_checkpoint(
    checkpoint: Path | str,
    vocab: Path | str,
    out: Path | str | None = None,
    *,
    encoding: str = "utf-8",
    key: str | None = None,
    text: Path | str | None = None,
    check: bool = True,
    overwrite: bool = False,
) -> LanguageModel:
    """Convert a state dict, a pickled model or a safetensors file, and save it to `out` if that is given.

    `vocab` is a file of words, or the folder of the corpus that the model was trained on. `key` chooses
    among several models. Unless `check` is off, the model must beat a uniform guess on `text`, which is by
    default that corpus's training text.
    """
    checkpoint, vocab = Path(checkpoint), Path(vocab)
    corpus = [vocab / name for name in (WORDS, *SPLITS)] if vocab.is_dir() else [vocab]
    job = Job("import", [checkpoint, *corpus], {"encoding": encoding, "key": key}, reads=[text])
    with ExitStack() as stack:
        if out is not None:
            draft = stack.enter_context(output_folder(out, job, (CONFIG, WEIGHTS, WORDS), overwrite))
        model = _convert(checkpoint, vocab, encoding, key)
        if check and (text or (vocab / SPLITS[0]).is_file()):
            check_vocabulary(model, Path(text or vocab / SPLITS[0]), encoding)
        if out is not None:
            save(model, draft)
    return model


def _convert(checkpoint: Path, vocab: Path, encoding: str, key: str | None) -> LanguageModel:
    tensors = read_tensors(checkpoint)
    try:
        config, weights, notes = match(tensors, key)
    except UserError as error:
        raise UserError(f"cannot import {checkpoint}: {error}") from None
    words, counts = read_vocabulary(vocab, encoding)
    if len(words) != len(weights["embedding"]):
        raise UserError(f"{vocab} has {len(words):,} words, but the model has {len(weights['embedding']):,}")
    vocabulary = Vocabulary(words, counts=[counts[word] for word in words] if counts else None)
    with torch.device("meta"):
        model = LanguageModel(config, vocabulary)
    model.load_state_dict(weights, assign=True)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return model.eval()
