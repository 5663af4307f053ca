"""Tables 1 and 2 without the rest of the study: `prescient_fast.probe`, and `prescient probe`."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from prescient_fast.corpus.articles import PASSAGES
from prescient_fast.corpus.dataset import Corpus
from prescient_fast.corpus.tokenizer import EOS
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.configuration import flatten, load_settings
from prescient_fast.study.facts import describe_run
from prescient_fast.study.initial import initial_model
from prescient_fast.study.pipeline import Findings
from prescient_fast.study.probes.function import FunctionReader, StateFunction
from prescient_fast.study.probes.scoring import score_probes
from prescient_fast.study.probes.subject import UNTRAINED, Subject, lstm_subject
from prescient_fast.study.probes.training import Probes, train_probes, with_probes
from prescient_fast.study.results import Results, Run
from prescient_fast.study.run import check_sizes, run_seeds
from prescient_fast.study.settings import Settings
from prescient_fast.study.statistics import merge_runs
from prescient_fast.training.checkpoint import Checkpoint
from prescient_fast.training.distributed import is_main
from prescient_fast.training.progress import timed

DEFAULTS = {"evaluation.sampled_positions": 512}  # a function reads the context again for each sampled word


def probe(
    states: StateFunction,
    output_weight: Tensor,  # (vocabulary, width)
    train: ArrayLike,
    valid: ArrayLike,
    test: ArrayLike,
    *,
    start: int = 0,
    context: int = 64,
    embedding: Tensor | None = None,
    output_bias: Tensor | None = None,
    next_word: str | None = None,
    untrained: StateFunction | None = None,
    words: Sequence[str] | None = None,
    name: str = "the model",
    settings: Mapping[str, Any] | None = None,
    out: Path | str | None = None,
    overwrite: bool = False,
) -> Results:
    """Train probes on a frozen model's states, and return what results.json holds. See docs/probing.md.

    `states` takes token ids, (steps, batch), and returns its layers by name from the first to the last,
    each (steps, batch, width). The three texts are sequences of ids. All runs on `output_weight`'s device.
    """
    options = load_settings("poster", None, DEFAULTS | dict(flatten(settings or {})))
    weight, embedding, bias, words = _per_word(output_weight, embedding, output_bias, words)
    if not 0 <= start < len(weight) or context < 1:
        raise UserError(f"`start` must be a token id below {len(weight):,}, and `context` at least 1")
    corpus = _corpus({"train": train, "valid": valid, "test": test}, len(weight), start)
    check_sizes(options, corpus)

    device, length = weight.device, options.recipe.sequence_length
    with torch.random.fork_rng([device] * (device.type == "cuda")), torch.inference_mode(False):
        reader = FunctionReader(states, torch.full((context,), start, device=device), length)
        found = reader.check(corpus.train, len(weight), "states")
        widths = {layer: x.shape[2] for layer, x in found.items()}
        if next_word is not None and widths.get(next_word) != weight.shape[1]:
            raise UserError(f"`next_word` must name a state as wide as `output_weight`, among {widths}")
        subject = Subject(reader, list(widths), embedding, weight, bias, words, next_word, replayable=False)
        subject = replace(subject, projected=len(set(widths.values())) > 1)
        if untrained is not None and options.controls:
            reader = reader._replace(function=untrained, suffix=UNTRAINED)
            theirs = reader.check(corpus.train, len(weight), "untrained")
            if {layer: x.shape[2] for layer, x in theirs.items()} != widths:
                raise UserError(f"`untrained` must give the names and widths that `states` does: {widths}")
            subject = replace(subject, untrained=reader)

        def one_seed(own: Settings, checkpoint: Checkpoint) -> Findings:
            return _probe(subject, name, corpus, own, checkpoint)[0], {}

        if out is None:
            seeds = (replace(options, seed=options.seed + n, seeds=1) for n in range(options.seeds))
            runs = [describe_run(own, corpus, device) | one_seed(own, Checkpoint())[0] for own in seeds]
            return merge_runs(cast(list[Run], runs))
        model = _digest(x.float().cpu().numpy() for x in (weight, embedding, bias, *found.values()))
        facts = {"command": "probe", "name": name, "model": model[:16], "start": start, "context": context}
        facts |= {"layers": list(widths), "next_word": next_word, "untrained": bool(subject.untrained)}
        facts |= {"words": bool(words)}
        return cast(Results, run_seeds(one_seed, options, corpus, device, Path(out), facts, overwrite))


def probe_saved_model(
    model: LanguageModel | None,
    corpus: Corpus,
    device: torch.device,
    settings: Settings,
    checkpoint: Checkpoint,
) -> Findings:
    assert model is not None
    subject = lstm_subject(model, initial_model(settings, corpus, device) if settings.controls else None)
    found, probes = _probe(subject, Path(str(settings.base)).absolute().name, corpus, settings, checkpoint)
    return found, {"base": with_probes(model, probes, settings)}


def _probe(
    subject: Subject, name: str, corpus: Corpus, settings: Settings, checkpoint: Checkpoint
) -> tuple[dict[str, Any], Probes]:
    with timed("probes"):
        probes = train_probes(subject, corpus, settings, checkpoint)
    with timed("scoring probes"):
        found = score_probes(probes, corpus, settings) if is_main() else {}
    return found | {"model": {"name": name, "layers": list(subject.layers)}, "curves": probes.curves}, probes


def _per_word(
    weight: Tensor, embedding: Tensor | None, bias: Tensor | None, words: Sequence[str] | None
) -> tuple[Tensor, Tensor, Tensor, list[str]]:
    if not isinstance(weight, Tensor) or weight.dim() != 2:
        raise UserError("`output_weight` must be a tensor of shape (vocabulary, width)")
    embedding = weight if embedding is None else embedding
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    sizes = {len(embedding), len(bias), len(weight if words is None else words)}
    if (embedding.dim(), bias.dim(), sizes) != (2, 1, {len(weight)}):
        raise UserError(
            f"`embedding`, `output_bias` and `words` need one entry for each of {len(weight):,} ids"
        )
    weight, embedding, bias = (x.detach().to(weight.device, torch.float32) for x in (weight, embedding, bias))
    return weight, embedding, bias, [] if words is None else [word.strip() or EOS for word in words]


def _corpus(given: Mapping[str, ArrayLike], size: int, start: int) -> Corpus:
    """The last tenth of the training text serves as the future text, whose end stops the probes early."""
    texts = {}
    for split, text in given.items():
        try:
            ids = np.asarray(text.cpu() if isinstance(text, Tensor) else text)
        except ValueError:  # lists of several lengths
            ids = np.empty(0)
        if ids.ndim != 1 or ids.dtype.kind not in "iu" or not len(ids) or ids.min() < 0 or ids.max() >= size:
            raise UserError(f"`{split}` must be one sequence of token ids, each from 0 to {size - 1:,}")
        texts[split] = ids.astype(np.int32)
    hashes = {split: _digest([ids]) for split, ids in texts.items()}
    texts["train"], texts["future"] = np.split(texts["train"], [len(texts["train"]) * 9 // 10])
    passages = {s: np.linspace(0, len(x), np.clip(len(x) // 100, 10, PASSAGES) + 1) for s, x in texts.items()}
    return Corpus(
        name="the given text",
        vocabulary=Vocabulary(EOS if index == start else str(index) for index in range(size)),
        articles={split: np.unique(marks.astype(int)) for split, marks in passages.items()},
        counts=np.bincount(texts["train"], minlength=size),
        hashes=hashes,
        is_wikitext_2=False,
        future_text="the last tenth of the training text",
        notes=[],
        caveats=[],
        **texts,
    )


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
