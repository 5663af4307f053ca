"""What can be checked of the GPU's path without one."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.building import build
from prescient_fast.study.configuration import load_settings
from prescient_fast.study.objective import NextWord, Row
from prescient_fast.study.perplexities import read_scores
from prescient_fast.study.variants import BASE
from prescient_fast.training.optimizer import Group, Optimizer
from prescient_fast.training.step import Step
from tests.emulator import counted, emulated_gpu
from tests.study.made_up import (
    NO_DROPOUT,
    findings,
    prepared,
    stock_perplexity,
    train,
    trained_base,
    write_corpus,
)

aten = torch.ops.aten


class NoWaiting(TorchDispatchMode):
    """Refuses what would break a capture: reading a value on the host, or sending one from it."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.lift_fresh
        assert operation.overloadpacket not in waits
        return operation(*args, **(kwargs or {}))


def test_no_step_waits_for_the_device_and_warming_up_leaves_no_trace(
    data, finished, tmp_path, monkeypatch, no_report
):
    def as_if_captured(step, changed):
        before = [tensor.clone() for tensor in changed]
        step()
        with NoWaiting():
            step()
        for tensor, value in zip(changed, before, strict=True):
            tensor.copy_(value)
        return step

    monkeypatch.setattr("prescient_fast.training.loop.replayable", as_if_captured)
    assert train(data, tmp_path) == 0
    assert findings(tmp_path) == findings(finished)


def test_steps_in_bf16_on_the_kernels_follow_those_in_fp32_on_the_cpu(tmp_path):
    data = write_corpus(tmp_path / "data", lines=(20, 4, 4))
    shape = {"model.embedding_size": 32, "model.hidden_sizes": [48, 32], "recipe.batch_size": 8}
    corpus, settings = prepared(data, NO_DROPOUT | shape | {"recipe.checks": 3, "corpus.future_share": 0.1})
    exact = trained_base(corpus, settings)
    with emulated_gpu(90) as gpu:
        half = trained_base(corpus, settings)
        ((_, (scores,)),) = read_scores([half.row], corpus, "test")
    launched = [launch.name for launch in gpu.launches]
    assert (launched.count("solo_backward"), launched.count("adam_update_kernel")) == (3 * 2, 3)
    assert "score_tiles_kernel" in launched
    assert half.history != exact.history and len(half.history["train"]) == 3
    for losses in ("train", "held_out"):
        assert half.history[losses] == pytest.approx(exact.history[losses], rel=2e-4)
    exact_perplexity = stock_perplexity(half.row.model, corpus.test)
    assert scores.loss.mean().exp().item() == pytest.approx(exact_perplexity, rel=5e-4)


def test_the_posters_step_takes_90_launches_at_most_and_uses_the_idle_multiprocessors():
    settings = load_settings("poster")
    model = LanguageModel(ModelConfig(), Vocabulary(["<eos>", *map(str, range(33_277))]))
    model, recipe = build(BASE, model, None, settings), settings.recipe
    with emulated_gpu("H200", execute=False) as gpu:
        optimizer = Optimizer([Group(model)], recipe)
        step = Step(
            NextWord([Row(BASE, model)], recipe), optimizer, recipe.sequence_length, recipe.batch_size
        )
        step()
        gpu.launches.clear()
        with counted(gpu) as count:
            step()
    assert count.launches <= 90, count.launched
    beside = [
        (before.name, launch.name) for before, launch in itertools.pairwise(gpu.launches) if launch.stream
    ]
    assert beside == [("hopper_forward", "adam_average_kernel"), *[("hopper_backward", "finish")] * 2]
