"""What a run records about itself: what must match for it to resume, and what its results say of it."""

import hashlib
import inspect
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.storage import CONFIG, WEIGHTS, WORDS
from prescient_fast.study.configuration import flatten
from prescient_fast.study.results import CorpusFacts
from prescient_fast.study.settings import Settings
from prescient_fast.study.variants import Variant
from prescient_fast.training.distributed import world_size

# A resumed run may differ in these. Hashes of the contents stand in for the paths.
FREE_SETTINGS = {"seeds", "threads", "checkpoint.seconds", "base"}
FREE_SETTINGS |= {"corpus.data", "corpus.future_data", "corpus.encoding"}


def identity(settings: Settings, corpus: Corpus, device: torch.device) -> dict[str, Any]:
    """All that decides the results."""
    facts = {key: value for key, value in flatten(asdict(settings)) if key not in FREE_SETTINGS}
    facts |= {f"{name} text": digest[:16] for name, digest in corpus.hashes.items()}
    facts["device"] = device.type
    for name in (CONFIG, WEIGHTS, WORDS) if settings.base else ():
        with Path(str(settings.base), name).open("rb") as file:
            facts[f"base's {name}"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return facts


def describe_variants(added: Sequence[Variant]) -> dict[str, str]:
    """So that a run does not resume with a variant that has been edited."""
    facts = {}
    for variant in added:
        loss = repr(variant.loss)
        with suppress(OSError, TypeError):
            loss = inspect.getsource(variant.loss)  # type: ignore[arg-type]
        described = repr((replace(variant, loss=None), loss))
        facts[f"variant {variant.name}"] = hashlib.sha256(described.encode()).hexdigest()[:16]
    return facts


def caveats(settings: Settings, corpus: Corpus) -> list[str]:
    found = list(corpus.caveats)
    if settings.base and "future" not in corpus.hashes:
        found.append(
            "The given model may have trained on the future text, which the study treats as new to it: "
            "if so, give other --future-data."
        )
    return found


def describe_run(settings: Settings, corpus: Corpus, device: torch.device) -> dict[str, Any]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("prescient-fast", "triton", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "seed": settings.seed,
        "settings": asdict(settings, dict_factory=lambda items: {k: v for k, v in items if v is not None}),
        "versions": versions,
        "device": name if world_size() == 1 else f"{world_size()} × {name}",
        "corpus": CorpusFacts(
            name=corpus.name,
            is_wikitext_2=corpus.is_wikitext_2,
            future_text=corpus.future_text,
            vocabulary=len(corpus.vocabulary),
            tokens={split: len(getattr(corpus, split)) for split in ("train", "valid", "test", "future")},
            hashes=corpus.hashes,
        ),
        "caveats": caveats(settings, corpus),
    }
