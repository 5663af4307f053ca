"""The trainer: its step beside plain PyTorch's, and the time that it takes to reach a perplexity."""

import os
from contextlib import nullcontext
from dataclasses import asdict, replace

import pytest
import torch

from benchmarks.harness import BEST, DEVICE, ON_GPU, Contender
from benchmarks.stock_training import stock_step
from prescient_fast.corpus.dataset import load_corpus
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import Dropouts, ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.building import build
from prescient_fast.study.configuration import load_settings
from prescient_fast.study.fitting import train_from_scratch
from prescient_fast.study.initial import initial_model
from prescient_fast.study.objective import NextWord, Row
from prescient_fast.study.perplexities import read_scores
from prescient_fast.study.variants import BASE, Variant
from prescient_fast.training.checkpoint import Checkpoint
from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.step import Step

PRESET, WORDS = ("poster", 33278) if ON_GPU else ("demo", 800)
WIKITEXT = os.environ.get("PRESCIENT_WIKITEXT", "wikitext-2")  # a folder of its splits, to spare the download

CONTENDERS = [Contender("as called, fp32", ours) for ours in (True, False)]
if ON_GPU:  # under autocast, cuDNN runs in fp16 whichever type is asked for
    CONTENDERS += [
        Contender("as called, autocast", True, "bf16"),
        Contender("as called, autocast", False, "fp16"),
        Contender(BEST, True, "bf16", graph=True),
        Contender(BEST, False, "fp16", graph=True, padded=True, compiled=True),
    ]


def settings_and_tokens():
    settings = load_settings(PRESET)
    shape = settings.recipe.sequence_length + 2, settings.recipe.batch_size
    return settings, torch.randint(WORDS, shape, device=DEVICE)


def our_step(settings, tokens, with_future):
    variant, shape, recipe = Variant("A") if with_future else BASE, settings.model, settings.recipe
    futures = (variant.future_config(settings),) * with_future
    config = ModelConfig(shape.embedding_size, shape.hidden_sizes, futures=futures)
    model = LanguageModel(config, Vocabulary(["<eos>", *map(str, range(WORDS - 1))])).to(DEVICE)
    model.dropouts = Dropouts(**asdict(settings.dropout))
    for layer in model.layers:
        layer.bias_hh_l0.requires_grad_(False)
    optimizer = Optimizer([Group(model)], recipe)
    objective = NextWord([Row(variant, model, 0.1 * with_future)], recipe)
    step = Step(objective, optimizer, recipe.sequence_length, recipe.batch_size)
    step.window.copy_(tokens[: len(step.window)])
    step.scalars.copy_(optimizer.scalars(range(1), 1000)[0])
    return step


@pytest.mark.filterwarnings("ignore:RNN module weights")  # DropConnect makes cuDNN repack them on every call
@pytest.mark.parametrize("contender", CONTENDERS, ids=str)
@pytest.mark.parametrize("model", ["base", "A"])
def test_training_step(measure, monkeypatch, model, contender):
    settings, tokens = settings_and_tokens()
    if contender.ours:
        if contender.precision == "fp32":
            monkeypatch.setattr("prescient_fast.training.step.half_precision", nullcontext)
        step = our_step(settings, tokens, model == "A")
    else:
        sizes = [settings.model.embedding_size, *settings.model.hidden_sizes]
        step = stock_step(contender, sizes, WORDS, tokens, model == "A")
    measure(f"{PRESET} preset, {model}", contender, step)


@pytest.mark.skipif(not ON_GPU, reason="needs a CUDA device")
@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize(("preset", "target"), [("poster", 71.73), ("best", 65.6)])
def test_time_to_a_perplexity(measure, monkeypatch, tmp_path, preset, target, backend):
    """The same recipe on our kernels and on torch's operations, so that the ratio is the kernels' alone."""
    monkeypatch.setenv("PRESCIENT_BACKEND", backend)
    # The base reads no future text. Naming some keeps a tenth of the training text from being held back.
    (tmp_path / "unused.txt").write_text("the\n" * 100)
    options = {
        "corpus.data": WIKITEXT,
        "corpus.future_data": str(tmp_path / "unused.txt"),
        "corpus.max_overlap": 1,
    }
    settings = load_settings(preset, options=options)
    corpus = load_corpus(settings.corpus)
    assert corpus.is_wikitext_2
    # The harness calls twice before it times, to compile and to find the peak: a short run serves for those.
    lengths, rows = iter([0.1, 0.1, settings.recipe.epochs]), []

    def work():
        timed = replace(settings, recipe=replace(settings.recipe, epochs=next(lengths)))
        rows.append(Row(BASE, build(BASE, initial_model(timed, corpus, DEVICE), None, timed)))
        train_from_scratch(rows[-1], corpus, timed, Checkpoint())

    contender = Contender("our recipe on torch", backend == "auto", "bf16")
    measure(f"{target} on validation, {preset} preset", contender, work, calls=1, rounds=1)
    losses = torch.cat([scores.loss for _, (scores,) in read_scores(rows[-1:], corpus, "valid")])
    assert losses.double().mean().exp() <= target
