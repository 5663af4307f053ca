"""The whole study for one seed, from the base model to the findings."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import cast

import torch

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import save
from prescient_fast.study.evaluation.examples import find_examples
from prescient_fast.study.evaluation.generation import measure_generation
from prescient_fast.study.evaluation.model_scores import score_models
from prescient_fast.study.evaluation.probe_scores import score_probes
from prescient_fast.study.experiments.base import initial_model, train_from_scratch
from prescient_fast.study.experiments.multitask import Contender, Table3
from prescient_fast.study.experiments.probes import Probes, train_probes
from prescient_fast.study.results import CorpusFacts, Curve, Run
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.store import Saved


def study_seed(given_base: LanguageModel | None, models_folder: Path, lab: Lab) -> Run | None:
    """All processes train. The leader then evaluates and saves, and alone gets the findings."""
    base, history = given_base, None
    if base is None:
        base, history = train_from_scratch("base", initial_model(lab), lab)
    probes = train_probes(base, lab)
    table = Table3(base, probes, lab)
    contenders = {"base": Contender(table.base_with_probes(), history=history)}
    contenders |= table.whole_models() | table.predictors()
    lab.team.wait()
    if not lab.team.is_leader:
        return None

    models = {name: contender.model for name, contender in contenders.items() if contender.model is not None}

    def model_scores() -> Saved:
        rows, gains = score_models(base, contenders, lab)
        return Saved({"language_models": rows, "examples": find_examples(models, gains, lab.corpus)})

    once = lab.store.once
    run = {
        "seed": lab.settings.seed,
        "settings": _without_none(asdict(lab.settings)),
        "versions": _versions(),
        "device": _describe_device(lab),
        "corpus": _corpus_facts(lab),
        **once("probe scores", lambda: Saved(score_probes(probes, lab))).facts,
        **once("model scores", model_scores).facts,
        "generation": once("generation", lambda: Saved(measure_generation(models, lab))).facts,
        "curves": _curves(contenders, probes),
    }
    for name, model in models.items():
        save(model, models_folder / name)
    return cast(Run, run)


def _curves(contenders: Mapping[str, Contender], probes: Probes) -> list[Curve]:
    curves: list[Curve] = [
        {"name": name, "kind": "model", **c.history} for name, c in contenders.items() if c.history
    ]
    for probe, history in zip(probes.trained, probes.histories, strict=True):
        target = f"+{probe.distance}" if probe.kind == "word" else f"window {probe.distance}"
        curves.append({"name": f"{probe.source} {target}", "kind": probe.kind, **history})
    return curves


def _without_none(table: dict) -> dict:
    return {k: _without_none(v) if isinstance(v, dict) else v for k, v in table.items() if v is not None}


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("prescient-fast", "triton", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _describe_device(lab: Lab) -> str:
    name = torch.cuda.get_device_name(lab.device) if lab.device.type == "cuda" else "CPU"
    return name if lab.team.size == 1 else f"{lab.team.size} × {name}"


def _corpus_facts(lab: Lab) -> CorpusFacts:
    corpus = lab.corpus
    return CorpusFacts(
        name=corpus.name,
        is_wikitext_2=corpus.is_wikitext_2,
        future_text=corpus.future_text,
        vocabulary=len(corpus.vocabulary),
        tokens={split: len(getattr(corpus, split)) for split in ("train", "valid", "test", "future")},
        hashes=corpus.hashes,
    )
