import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from prescient_fast.corpus.tokenizer import Tokenizer
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import DamagedFile, UserError
from prescient_fast.model.config import FutureConfig, ModelConfig, PredictorConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import load, save
from prescient_fast.tensor_files import load_tensors, save_tensors

FORMAT_1 = Path(__file__).parent / "format-1-model"  # never written again: later versions must open it
TOKENS = torch.tensor([[0], [2], [5], [3]])


def new_model(tied=True):
    futures = (FutureConfig("word", 1, 1, 3), FutureConfig("bag", 3, 2, 3))
    config = ModelConfig(4, (5, 4), tied, futures, PredictorConfig("future", 3))
    vocabulary = Vocabulary(
        ["<eos>", "<unk>", "The", '"', "a b\n", "é"], Tokenizer("tokenised", joiners=True), [9, 0, 4, 3, 2, 1]
    )
    model = LanguageModel(config, vocabulary).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model


@pytest.mark.parametrize("tied", [True, False])
def test_a_model_comes_back_the_same(tmp_path, tied):
    model = new_model(tied)
    save(model, tmp_path / "model")
    random_state = torch.get_rng_state()
    loaded = load(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (loaded.config, loaded.vocabulary, loaded.training) == (model.config, model.vocabulary, False)
    torch.testing.assert_close(loaded(TOKENS).logits, model(TOKENS).logits, rtol=0, atol=0)
    assert loaded.vocabulary.counts == [9, 0, 4, 3, 2, 1]
    assert all(parameter.requires_grad for parameter in loaded.parameters())


@pytest.mark.gpu
def test_a_model_is_saved_from_a_gpu_and_loaded_onto_one(tmp_path):
    model = new_model().cuda()
    save(model, tmp_path / "model")
    torch.testing.assert_close(
        load(tmp_path / "model", "cuda").state_dict(), model.state_dict(), rtol=0, atol=0
    )


def test_format_1_still_loads():
    model = load(FORMAT_1)
    assert model.vocabulary == new_model().vocabulary and model.vocabulary.counts is None
    assert model(TOKENS).features[-1, 0].tolist() == pytest.approx(
        [-3.78552, 1.8038, -1.64434, -10.61635], abs=1e-4
    )


def test_saving_replaces_a_model_and_nothing_else(tmp_path):
    (tmp_path / "notes").write_text("mine")
    save(new_model(), tmp_path)
    save(new_model(tied=False), tmp_path)
    assert not load(tmp_path).config.tied and (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("model.safetensors", lambda old: old[:-4] + bytes([old[-4] ^ 1]) + old[-3:]),
        ("model.safetensors", lambda old: old.replace(b"F32", b"I32", 1)),
        ("vocab.txt", lambda old: old.replace(b"The", b"Thy")),
    ],
)
def test_damage_at_the_same_size_is_noticed(tmp_path, name, spoil):
    save(new_model(), tmp_path)
    (tmp_path / name).write_bytes(spoil((tmp_path / name).read_bytes()))
    with pytest.raises(DamagedFile, match=name):
        load(tmp_path)


def test_weights_may_be_edited_with_safetensors(tmp_path):
    save(new_model(), tmp_path)
    weights = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    safetensors.torch.save_file(weights | {"output_bias": torch.zeros(6)}, tmp_path / "model.safetensors")
    assert not load(tmp_path).output_bias.any()


@pytest.mark.parametrize(
    "tensors",
    [
        {},
        {
            "a": torch.tensor(3),
            "b": torch.ones(0, 2),
            "c": torch.ones(3, 2).bfloat16().T,
            "d": torch.eye(2) > 0,
        },
    ],
)
def test_any_tensors_come_back_with_their_metadata(tmp_path, tensors):
    save_tensors(tmp_path / "a", tensors, {"facts": "é", "format": "1"})
    loaded, metadata = load_tensors(tmp_path / "a")
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    assert metadata == {"facts": "é", "format": "1"}


def with_nan(content):
    weights = safetensors.torch.load(content)
    return safetensors.torch.save(weights | {"embedding": weights["embedding"] * torch.nan})


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("vocab.txt", lambda old: old + b"extra\n", "has 7 words, but the model has 6"),
        ("vocab.txt", lambda old: old.replace(b"The", b"<unk>"), "repeats '<unk>'"),
        ("vocab.txt", None, r"cannot read .*vocab\.txt"),
        ("model.safetensors", lambda old: old[:-9], r"model\.safetensors is missing or damaged"),
        ("model.safetensors", with_nan, "embedding does not hold real numbers"),
        ("model.safetensors", None, r"model\.safetensors is missing or damaged"),
        ("config.json", lambda old: old[:50], r"config\.json is damaged"),
        ("config.json", lambda old: old.replace(b'"format": 1', b'"format": 2'), "has format 2"),
        (
            "config.json",
            lambda old: old.replace(b"5,", b"6,"),
            r"is \(20, 4\) in model.* \(24, 4\) in config",
        ),
        ("config.json", lambda old: old.replace(b'"model"', b'"other"'), "lacks 'model'"),
        ("config.json", lambda old: old.replace(b"tokenised", b"other"), "is damaged"),
        ("config.json", None, "is not a saved model"),
    ],
)
def test_damage_is_one_line(tmp_path, name, spoil, cause):
    file = shutil.copytree(FORMAT_1, tmp_path / "model") / name
    file.write_bytes(spoil(file.read_bytes())) if spoil else file.unlink()
    with pytest.raises(UserError, match=cause) as error:
        load(file.parent)
    assert "\n" not in str(error.value)
