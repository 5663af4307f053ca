import pytest
import torch

from prescient_fast.model.storage import load
from prescient_fast.training import checkpoint
from tests.study.made_up import (
    NO_DROPOUT,
    findings,
    models_of,
    prepared,
    stock_perplexity,
    train,
    trained_base,
    write_corpus,
)

pytestmark = pytest.mark.gpu

POSTER_SIZE = {
    "model.embedding_size": 400,
    "model.hidden_sizes": [1150, 1150, 400],
    "recipe.batch_size": 80,
    "recipe.sequence_length": 70,
    "recipe.rate": 0.0005,
    "recipe.embedding_rate": 0.004,
    "recipe.checks": 8,
}


@pytest.fixture(scope="module")
def eight_batches(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data") / "keyed", lines=(3200, 200, 200))


def first_steps(data, changes):
    return trained_base(*prepared(data, POSTER_SIZE | changes), "cuda")


def test_first_steps_give_the_same_losses_on_torchs_own_operations(eight_batches, monkeypatch):
    losses = {}
    for backend in ("triton", "torch"):
        monkeypatch.setenv("PRESCIENT_BACKEND", backend)
        losses[backend] = first_steps(eight_batches, NO_DROPOUT).history["train"]
    assert len(losses["torch"]) == 8 and losses["torch"][-1] < losses["torch"][0]
    assert losses["triton"] == pytest.approx(losses["torch"], rel=2**-7)  # one step of bf16


def test_replayed_steps_are_the_eager_ones_dropout_included(eight_batches, monkeypatch):
    replayed = first_steps(eight_batches, {})
    monkeypatch.setattr("prescient_fast.training.loop.replayable", lambda step, _: step)
    eager = first_steps(eight_batches, {})
    assert replayed.history["train"] == pytest.approx(eager.history["train"], rel=1e-5)
    torch.testing.assert_close(replayed.row.model.state_dict(), eager.row.model.state_dict())


def test_a_whole_run_resumes_exactly_and_agrees_with_the_stock_lstm(data, tmp_path, monkeypatch, no_report):
    assert train(data, tmp_path / "unbroken", "--device", "cuda") == 0
    run, text = findings(tmp_path / "unbroken"), prepared(data)[0].valid
    stock = stock_perplexity(load(tmp_path / "unbroken/models/base"), text)
    assert run["language_models"][0]["valid"] == pytest.approx(stock, rel=5e-4)

    write = checkpoint.write

    def stop_at_checkpoints(path, saved):
        write(path, saved)
        if path.stem in ("base-checkpoint", "probes-checkpoint"):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "write", stop_at_checkpoints)
    assert [train(data, tmp_path / "broken", "--device", "cuda") for _ in range(4)] == [130, 130, 130, 0]
    assert findings(tmp_path / "broken") == run
    assert models_of(tmp_path / "broken") == models_of(tmp_path / "unbroken")
