"""The study for one seed, in the poster's order."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.building import build
from prescient_fast.study.examples import find_examples
from prescient_fast.study.fitting import Trained, train_from_scratch
from prescient_fast.study.generation import measure_generation
from prescient_fast.study.initial import initial_model
from prescient_fast.study.objective import Row
from prescient_fast.study.perplexities import score_models
from prescient_fast.study.probes.scoring import probe_layers, score_probes
from prescient_fast.study.probes.subject import lstm_subject
from prescient_fast.study.probes.training import Probes, train_probes, with_probes
from prescient_fast.study.settings import Settings
from prescient_fast.study.tuning import tune
from prescient_fast.study.variants import BASE, MATCHED, MYOPIC, Variant, table_3
from prescient_fast.training.checkpoint import Checkpoint, Saved
from prescient_fast.training.distributed import barrier, is_main
from prescient_fast.training.progress import timed

Findings = tuple[dict[str, Any], dict[str, LanguageModel]]  # sections of results.json, and the models to save


def whole_study(
    given_base: LanguageModel | None,
    corpus: Corpus,
    device: torch.device,
    settings: Settings,
    checkpoint: Checkpoint,
    added: Sequence[Variant] = (),
) -> Findings:
    """All processes train, and the main one evaluates."""
    variants, untrained = table_3(settings, added), initial_model(settings, corpus, device)
    from_scratch = partial(train_from_scratch, corpus=corpus, settings=settings, checkpoint=checkpoint)

    # The base model.
    row = Row(BASE, given_base or build(BASE, untrained, None, settings))
    table = {"base": Trained(row) if given_base else from_scratch(row)}
    base = row.model

    # Tables 1 and 2: do its states hold later words?
    with timed("probes"):
        subject = lstm_subject(base, untrained if settings.controls else None)
        probes = train_probes(subject, corpus, settings, checkpoint)

    # Table 3: does predicting them improve the model?
    from_base = [variant for variant in variants if variant.lstm != "scratch"]
    tuned, *repeats = tune(from_base, base, probes, corpus, settings, checkpoint)
    for variant in variants:
        if variant.lstm == "scratch":
            weight = tuned["A"].row.future_weight * variant.has_weight
            goal = math.log(table["myopic"].trials[0]["valid"]) if variant == MATCHED else 0.0
            row = Row(variant, build(variant, untrained, probes, settings), weight)
            table[variant.name] = from_scratch(row, goal=goal)
        else:
            table[variant.name] = tuned[variant.name]

    # Does training put them there? Probe a model that had no reason to, and an ordinary one just as good.
    myopic_words = []
    for name in (variant.name for variant in variants if variant in (MYOPIC, MATCHED)):
        with timed(f"probes on {name}"):
            myopic_words += probe_layers(table[name].row.model, f"-{name}", corpus, settings, checkpoint)

    barrier()
    if not is_main():
        return {}, {}
    found, models = _evaluate(table, repeats, probes, corpus, settings, checkpoint)
    found["future_words"] += myopic_words
    return found, models


def _evaluate(
    table: Mapping[str, Trained],
    repeats: Sequence[Mapping[str, Trained]],
    probes: Probes,
    corpus: Corpus,
    settings: Settings,
    checkpoint: Checkpoint,
) -> Findings:
    models = {name: trained.row.model for name, trained in table.items() if trained.row.variant.saved}
    models["base"] = with_probes(models["base"], probes, settings)
    models["fine-tuned"] = models["fine-tuned"].with_heads({}, share_lstm=True)

    with timed("scoring probes"):
        stage = checkpoint.stage("tables 1 and 2")
        found = stage.once(lambda: Saved(score_probes(probes, corpus, settings))).facts
    with timed("scoring models"):
        (found["language_models"], *again), gains = score_models([table, *repeats], corpus)
        for repeat, rows in zip(found["repeats"], again, strict=True):
            repeat["language_models"] = rows
        found["examples"] = find_examples(models, gains, corpus)
    with timed("generating"):
        writers = {name: model for name, model in models.items() if name not in ("myopic", "matched")}
        found["generation"] = measure_generation(writers, corpus, settings)

    histories = {name: history for name, trained in table.items() if (history := trained.history)}
    curves = [{"name": name, "kind": "model", **history} for name, history in histories.items()]
    return found | {"curves": curves + probes.curves}, models
