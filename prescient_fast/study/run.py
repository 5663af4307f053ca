"""A run from start to end: check everything, claim the folder, study each seed, write the report."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from prescient_fast.corpus.dataset import Corpus, load_corpus
from prescient_fast.corpus.display import printable
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import CONFIG, WEIGHTS, WORDS, load
from prescient_fast.report.terminal import print_tables
from prescient_fast.report.writing import write_report
from prescient_fast.study.configuration import flatten
from prescient_fast.study.experiments.base import frozen
from prescient_fast.study.experiments.probes import STOPPING_SHARE
from prescient_fast.study.seed import study_seed
from prescient_fast.study.settings import Settings
from prescient_fast.study.statistics import merge_runs
from prescient_fast.study.training.folder import RunFolder
from prescient_fast.study.training.lab import Lab
from prescient_fast.study.training.store import Store
from prescient_fast.study.training.team import Team, join_team

# A resumed run may differ in these. Hashes of the contents stand in for the paths.
FREE_SETTINGS = (
    "seeds",
    "threads",
    "checkpoint.seconds",
    "corpus.data",
    "corpus.future_data",
    "corpus.encoding",
    "base",
)
SEEN_BY_BASE = "The base model may have trained on this future text: if so, give other --future-data."


def run_study(settings: Settings, out: Path) -> None:
    with join_team(settings.device) as team, _using_threads(settings.threads):
        console = Console(
            markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=not team.is_leader
        )
        base, settings = _given_base(settings)
        corpus = load_corpus(settings.corpus, base.vocabulary if base else None)
        _check_sizes(settings, corpus, team)
        folder = RunFolder(out, settings.seed)
        claim = folder.claimed(_identity(settings, corpus, team)) if team.is_leader else nullcontext()
        with claim, _explaining_memory():
            team.wait()
            for note in corpus.notes:
                console.print(printable(note))
            if base and "future" not in corpus.hashes:
                console.print(SEEN_BY_BASE)
            for seed in range(settings.seed, settings.seed + settings.seeds):
                store = Store(folder.work(seed), writes=team.is_leader)
                _finish_seed(
                    base, folder, Lab(replace(settings, seed=seed, seeds=1), corpus, team, store, console)
                )
            if team.is_leader:
                results = merge_runs(folder.finished_runs())
                write_report(results, out)
                print_tables(results, console)
                console.print(f"Wrote {out / 'report.html'}, {out / 'results.json'} and {out / 'models'}.")


def _finish_seed(base: LanguageModel | None, folder: RunFolder, lab: Lab) -> None:
    seed = lab.settings.seed
    if folder.is_finished(seed):
        lab.console.print(f"Seed {seed} is already finished.")
    else:
        lab.console.print(f"Seed {seed}, on {lab.device}.")
        if run := study_seed(base.to(lab.device) if base else None, folder.models(seed), lab):
            folder.finish(run)
    if lab.team.is_leader:
        folder.clear_work(seed)
    lab.team.wait()


def _given_base(settings: Settings) -> tuple[LanguageModel | None, Settings]:
    """The model that `--base` names, and settings that describe its shape."""
    if settings.base is None:
        return None, settings
    model = load(settings.base)
    if model.predictor is not None:
        raise UserError(f"{settings.base} is a model B, whose LSTM is its base model's: give that as --base")
    config = model.config
    shape = replace(
        settings.model,
        embedding_size=config.embedding_size,
        hidden_sizes=config.hidden_sizes,
        tied=config.tied,
    )
    return frozen(model.with_heads({}).float()), replace(settings, model=shape)


def _check_sizes(settings: Settings, corpus: Corpus, team: Team) -> None:
    recipe, probes = settings.recipe, settings.probes
    if recipe.batch_size % team.size:
        raise UserError(
            f"recipe.batch_size ({recipe.batch_size}) must be a multiple of the {team.size} processes"
        )
    if len(corpus.train) < recipe.batch_size * recipe.sequence_length:
        raise UserError(
            f"the training text's {len(corpus.train):,} tokens are too few for one batch: "
            "give more text, or lower recipe.batch_size or recipe.sequence_length"
        )
    reach = 2 * max(*probes.distances, *probes.windows) + 1
    for name, text, least in [
        ("validation", corpus.valid, reach),
        ("test", corpus.test, reach),
        ("future", corpus.future, reach * STOPPING_SHARE),
    ]:
        if len(text) < least:
            raise UserError(f"the {name} text is too short: it has {len(text):,} tokens, and needs {least:,}")


def _identity(settings: Settings, corpus: Corpus, team: Team) -> dict[str, Any]:
    """All that decides the results, and so must match for a run to resume."""
    identity = {key: value for key, value in flatten(asdict(settings)) if key not in FREE_SETTINGS}
    identity |= {f"{name} text": digest[:16] for name, digest in corpus.hashes.items()}
    identity["device"] = team.device.type
    for name in (CONFIG, WEIGHTS, WORDS) if settings.base else ():
        with Path(str(settings.base), name).open("rb") as file:
            identity[f"base's {name}"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return identity


@contextmanager
def _using_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(count or before, os.cpu_count() or 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator raises a plain RuntimeError.
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(
            error
        ):
            raise
        raise UserError(
            "out of memory: lower recipe.batch_size (--batch-size), or else recipe.sequence_length, "
            "model.hidden_sizes or corpus.max_vocabulary"
        ) from error
