"""A run from start to end: check everything, claim the folder, study each seed, write the report."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from prescient_fast.corpus.dataset import Corpus, load_corpus
from prescient_fast.corpus.display import printable
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import load
from prescient_fast.outputs import Job
from prescient_fast.report.terminal import print_tables
from prescient_fast.report.writing import write_report
from prescient_fast.study.facts import caveats, describe_run, describe_variants, identity
from prescient_fast.study.folder import RunFolder
from prescient_fast.study.pipeline import Findings, whole_study
from prescient_fast.study.probes.training import STOPPING_SHARE
from prescient_fast.study.results import Results, Run
from prescient_fast.study.settings import Settings
from prescient_fast.study.statistics import merge_runs
from prescient_fast.study.variants import Variant, table_3
from prescient_fast.training.checkpoint import Checkpoint
from prescient_fast.training.distributed import barrier, is_main, process_group, world_size
from prescient_fast.training.progress import console, recording_seconds, say, timed

Study = Callable[[LanguageModel | None, Corpus, torch.device, Settings, Checkpoint], Findings]


def run_study(
    settings: Settings,
    out: Path | str,
    variants: Sequence[Variant] = (),
    *,
    overwrite: bool = False,
    study: Study | None = None,
) -> Results | None:
    """What `prescient train` does, with `variants` added to Table 3. `prescient probe` gives a `study`."""
    with process_group(settings.device) as device, _using_threads(settings.threads):
        base, settings = _given_base(settings, device)
        table_3(settings, variants)  # to refuse a bad variant before any work
        corpus = load_corpus(settings.corpus, base.vocabulary if base else None)
        facts = {"command": "probe"} if study else describe_variants(variants)
        one_seed = partial(study or partial(whole_study, added=variants), base, corpus, device)
        if results := run_seeds(one_seed, settings, corpus, device, Path(out), facts, overwrite):
            print_tables(results, console())
            say(f"Wrote {Path(out, 'report.html')}, {Path(out, 'results.json')} and {Path(out, 'models')}.")
        return results


def run_seeds(
    one_seed: Callable[[Settings, Checkpoint], Findings],
    settings: Settings,
    corpus: Corpus,
    device: torch.device,
    out: Path,
    facts: Mapping[str, Any],
    overwrite: bool = False,
) -> Results | None:
    """Study each seed that `out` lacks, and write the report. Only the main process gets the results.

    `facts` are all that decides the results beside the settings, the text and the device.
    """
    check_sizes(settings, corpus)
    inputs = [settings.corpus.data, settings.corpus.future_data, settings.base]
    job = Job("train", options={**identity(settings, corpus, device), **facts}, reads=inputs)
    folder = RunFolder(out, job, overwrite)
    with folder.claimed() if is_main() else nullcontext(), _explaining_memory():
        barrier()
        for note in [*corpus.notes, *caveats(settings, corpus)]:
            say(printable(note))
        for seed in range(settings.seed, settings.seed + settings.seeds):
            finished, work, every = folder.is_finished(seed), folder.work(seed), settings.checkpoint
            say(f"Seed {seed} is already finished." if finished else f"Seed {seed}, on {device}.")
            if not finished:
                own = replace(settings, seed=seed, seeds=1)
                with recording_seconds(work / "seconds.json") as seconds:
                    found, models = one_seed(own, Checkpoint(work, "", every.steps, every.seconds))
                if is_main():
                    run = describe_run(own, corpus, device) | {"seconds": seconds} | found
                    folder.finish(cast(Run, run), models)
            if is_main():
                folder.clear_work(seed)
            barrier()
        if not is_main():
            return None
        with timed("report"):
            results = merge_runs(folder.finished_runs())
            write_report(results, out, overwrite)
        return results


def _given_base(settings: Settings, device: torch.device) -> tuple[LanguageModel | None, Settings]:
    """The model that `--base` names, and settings that describe its shape."""
    if settings.base is None:
        return None, settings
    model = load(settings.base, device)
    if model.predictor is not None:
        raise UserError(f"{settings.base} is a model B, whose LSTM is its base model's: give that instead")
    config = model.config
    shape = replace(
        settings.model,
        embedding_size=config.embedding_size,
        hidden_sizes=config.hidden_sizes,
        tied=config.tied,
    )
    return model.with_heads({}).float().requires_grad_(False).eval(), replace(settings, model=shape)


def check_sizes(settings: Settings, corpus: Corpus) -> None:
    recipe, probes = settings.recipe, settings.probes
    if recipe.batch_size % world_size():
        raise UserError(
            f"recipe.batch_size ({recipe.batch_size}) must be a multiple of the {world_size()} processes"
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
