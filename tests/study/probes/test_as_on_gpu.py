import pytest
import torch

from prescient_fast.study.initial import initial_model
from prescient_fast.study.probes.scoring import score_probes
from prescient_fast.study.probes.subject import lstm_subject
from prescient_fast.study.probes.training import train_probes
from prescient_fast.training.checkpoint import Checkpoint
from tests.emulator import emulated_gpu
from tests.study.made_up import NO_DROPOUT, prepared, write_corpus

SMALL = {"model.embedding_size": 32, "model.hidden_sizes": [32], "recipe.batch_size": 8, "tuning.repeats": 1}
SMALL |= {"probes.steps": 3, "probes.checks": 1, "probes.distances": [1], "probes.sampled_vocabulary": 8}


def test_probes_in_half_precision_on_the_kernels_follow_those_in_fp32(tmp_path, monkeypatch):
    monkeypatch.setattr("prescient_fast.study.probes.sources.SAMPLE_TOKENS", 96)
    data = write_corpus(tmp_path / "data", lines=(20, 2, 2))
    corpus, settings = prepared(data, NO_DROPOUT | SMALL | {"corpus.future_share": 0.1})
    model = initial_model(settings, corpus, torch.device("cpu"))
    model.embedding.mul_(5)

    def figures():
        probes = train_probes(lstm_subject(model, model), corpus, settings, Checkpoint())
        scores = score_probes(probes, corpus, settings)
        losses = [loss for curve in probes.curves for loss in curve["train"] + curve["held_out"]]
        return losses, [row["valid"] for row in scores["future_words"] + scores["sampled_words"]]

    exact = figures()
    monkeypatch.setenv("PRESCIENT_BACKEND", "triton")  # so few logits would be left to torch
    with emulated_gpu(90) as gpu:
        half = figures()
    assert half != exact
    assert {"head_losses_kernel", "score_tiles_kernel"} <= {launch.name for launch in gpu.launches}
    for ours, theirs in zip(half, exact, strict=True):
        assert ours == pytest.approx(theirs, rel=2**-7)  # one step of bf16
