import json
import math
import os
import random
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from prescient_fast.analysis.scoring import score
from prescient_fast.errors import UserError
from prescient_fast.model.importing.checkpoint import import_checkpoint
from tests.importing.checkpoints import (
    AWDModel,
    Call,
    RNNModel,
    save_as_published,
    save_legacy,
    with_training_state,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*too few known words")

CORPUS = {"train": "The cat sat\n\nthe dog\n", "valid": "a cat ran\n", "test": "dog . <unk>\n"}
WORDS = ["The", "cat", "sat", "<eos>", "the", "dog", "a", "ran", ".", "<unk>"]
MODELS = {"untied": RNNModel, "tied": lambda words: RNNModel(words, tied=True), "awd": AWDModel}
FORMS = {
    "safetensors": lambda model, path: safetensors.torch.save_model(model, path),
    "pickled model": torch.save,
    "pickled model before 1.6": save_legacy,
    "state dict": lambda model, path: torch.save(model.state_dict(), path),
    "state dict before 1.6, fp64": lambda model, path: save_legacy(model.double().state_dict(), path),
    "wrapped": lambda model, path: torch.save(
        {"epoch": 3, "model": model.state_dict(prefix="module.")}, path
    ),
    "with criterion and optimiser": lambda model, path: save_legacy(with_training_state(model), path),
    "published from 0.3": lambda model, path: save_as_published(model, path, "0.3"),
    "published from 0.4": lambda model, path: save_as_published(model, path, "0.4"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus").mkdir()
    for split, text in CORPUS.items():
        (tmp_path / "corpus" / f"{split}.txt").write_text(text)
    (tmp_path / "words.txt").write_text("\n".join(WORDS))
    torch.manual_seed(0)
    return tmp_path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", MODELS)
def test_an_imported_model_gives_its_original_surprisals(run, folder, kind, form):
    original = MODELS[kind](len(WORDS))
    FORMS[form](original, folder / "model.pt")
    printed = run(
        "import", "model.pt", "--vocab", "words.txt" if kind == "tied" else "corpus", "--out", "saved"
    )
    assert ("untied" in printed.out) == (kind == "untied")
    line = "the cat ran a dog ."
    ids = torch.tensor([WORDS.index(word) for word in f"<eos> {line} <eos>".split()])
    nats = F.cross_entropy(original.double()(ids[:-1]), ids[1:], reduction="none").detach()
    np.testing.assert_allclose(score("saved", line)["surprisal"], nats / math.log(2), atol=1e-5)


def test_a_corpus_folder_with_a_vocabulary_file_is_numbered_by_that(folder):
    (folder / "corpus" / "vocab.txt").write_bytes(
        ("\ufeff" + "\r\n".join(sorted(WORDS)) + "\r\n\r\n").encode()
    )
    torch.save(RNNModel(len(WORDS)), "model.pt")
    assert import_checkpoint("model.pt", "corpus").vocabulary.words == sorted(WORDS)


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_no_code_from_the_file_runs(folder, save):
    model = RNNModel(len(WORDS))
    model.extra = [Call(os.mkdir, "ran"), Call(exec, "open('ran', 'w')")]
    save(model, "model.pt")
    assert import_checkpoint("model.pt", "corpus").config.hidden_sizes == (6, 6)
    assert not (folder / "ran").exists()


def changed(**changes):
    weights = RNNModel(len(WORDS)).state_dict() | {name.replace("__", "."): w for name, w in changes.items()}
    return {name: weight for name, weight in weights.items() if weight is not None}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: with_training_state(AWDModel(len(WORDS)), splits=2), "split softmax"),
        (lambda: AWDModel(75_001).state_dict(), "split softmax"),
        (lambda: RNNModel(len(WORDS) + 1), "corpus has 10 words, but the model has 11"),
        (lambda: RNNModel(len(WORDS), rnn=nn.GRU), "GRU"),
        (lambda: nn.Linear(2, 2), "has no LSTM"),
        (lambda: [changed(), changed()], "holds 2 models, under 0, 1"),
        (lambda: changed(norm__weight=torch.ones(6)), "norm.weight"),
        (lambda: {"model": changed(), "adapter": {"weight": torch.ones(6)}}, "adapter.weight"),
        (lambda: changed(temperature=torch.tensor(2.0)), "temperature"),
        (lambda: changed(decoder__weight=torch.ones(10, 6, dtype=torch.int8)), "decoder.weight is int8"),
        (lambda: changed(rnn__weight_ih_l0_reverse=torch.ones(24, 5)), "bidirectional"),
        (lambda: changed(decoder__bias=torch.ones(10).to(torch.float8_e5m2)), "such as fp8"),
        (lambda: changed(rnn__weight_hh_l0=None, rnn__weight_hh_l0_orig=torch.ones(24, 6)), "pruned"),
        (lambda: changed(rnn__weight_hr_l0=torch.ones(3, 6)), "proj_size"),
        (lambda: changed(decoder__weight=torch.ones(2, 6)), "no output layer of shape (10, 6)"),
        (lambda: changed(rnn__bias_ih_l1=None), "missing"),
        (lambda: changed(decoder__bias=torch.ones(3)), "wrong shape"),
        (lambda: changed(decoder__bias=torch.full((10,), math.nan)), "not finite"),
        (lambda: changed(decoder__bias=torch.ones(1).expand(10**12)), "larger than its storage"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(refusal, folder, content, cause):
    torch.save(content(), "model.pt")
    assert cause in refusal("import", "model.pt", "--vocab", "corpus", "--out", "saved")
    assert not (folder / "saved").exists()


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_a_file_cut_short_anywhere_is_refused(folder, save):
    path = folder / "model.pt"
    save(RNNModel(len(WORDS)), path)
    whole = path.read_bytes()
    for size in (0, len(whole) - 30, *random.Random(0).sample(range(len(whole) - 30), 30)):
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match="damaged"):
            import_checkpoint(path, "corpus")


def test_other_files_are_refused(refusal):
    with zipfile.ZipFile("download.zip", "w") as archive:
        archive.write("words.txt")
    for name, cause in [
        ("download.zip", "unpack"),
        ("words.txt", "torch.save"),
        ("nothing.pt", "cannot read"),
    ]:
        assert cause in refusal("import", name, "--vocab", "corpus", "--out", "saved")


def test_import_replaces_only_its_own_model(run, refusal, folder):
    command = ("import", "model.pt", "--vocab", "words.txt", "--out")
    torch.save(RNNModel(len(WORDS)), "model.pt")
    for out in ("saved", "saved", "."):
        run(*command, out)
    torch.save(RNNModel(len(WORDS), tied=True), "model.pt")
    assert "saved/config.json was written from other inputs" in refusal(*command, "saved")
    (folder / "hub").mkdir()
    (folder / "hub/model.safetensors").write_text("theirs")
    assert "hub/model.safetensors exists" in refusal(*command, "hub")
    assert " tied" in run(*command, "saved", "--overwrite").out
    assert "is an input" in refusal("import", "model.pt", "--vocab", "saved", "--out", "saved", "--overwrite")


@pytest.mark.parametrize("words", [WORDS, {word: WORDS.index(word) for word in sorted(WORDS)}])
def test_a_vocabulary_in_json(folder, words):
    torch.save(RNNModel(len(WORDS)), "model.pt")
    (folder / "vocab.json").write_text(json.dumps(words))
    assert import_checkpoint("model.pt", "vocab.json").vocabulary.words == WORDS
    (folder / "vocab.json").write_text('{"a": 1}')
    with pytest.raises(UserError, match="list of words"):
        import_checkpoint("model.pt", "vocab.json")


@pytest.mark.parametrize(("order", "rival"), [(slice(None, None, -1), "uniform"), (slice(None), "counts")])
def test_a_vocabulary_in_the_wrong_order_is_refused(run, refusal, folder, order, rival):
    words = [*(f"w{rank}" for rank in range(99)), "<eos>"]
    chances = 1 / torch.arange(1.0, 101) ** 2
    model = RNNModel(len(words))
    model.decoder.bias.data = chances.log()
    torch.save(model, "model.pt")
    text = random.Random(0).choices(words, chances.tolist(), k=2000)
    (folder / "corpus/train.txt").write_text(" ".join(text))
    (folder / "corpus/vocab.txt").write_text("\n".join(words))
    assert import_checkpoint("model.pt", "corpus").vocabulary.counts[0] == text.count("w0")

    (folder / "corpus/vocab.txt").write_text("\n".join([*words[1:6], words[0], *words[6:]][order]))
    command = ("import", "model.pt", "--out", "saved", "--vocab")
    assert rival in refusal(*command, "corpus")
    if rival == "uniform":
        assert rival in refusal(*command, "corpus/vocab.txt", "--text", "corpus/train.txt")
    assert not (folder / "saved").exists()
    run(*command, "corpus", "--no-check")
