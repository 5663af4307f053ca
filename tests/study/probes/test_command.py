import json

import pytest
import torch

import prescient_fast
from prescient_fast.cli import main
from prescient_fast.model.storage import save
from tests.study.made_up import arguments, files_of, prepared, trained_base


def run(*words):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, words)))
    return stopped.value.code


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    save(trained_base(*prepared(data)).row.model, folder := tmp_path_factory.mktemp("models") / "mine")
    return folder


def test_a_saved_model_gets_its_tables_and_then_scores_later_words(model, data, tmp_path, capsys):
    out, before = tmp_path / "out", files_of(model)
    assert run("probe", model, *arguments(data, out, changes={"probes.windows": [2]})) == 0
    said = capsys.readouterr().out
    assert "Table 1" in said and "Table 2" in said and "Table 3" not in said
    (found,) = json.loads((out / "results.json").read_text())["runs"]
    assert {"h2", "c1", "h1-untrained", "h1-projected", "sampled"} <= {
        r["source"] for r in found["sampled_words"]
    }
    assert found["model"]["name"] == "mine" and found["repeats"] and (out / "report.html").exists()

    probed, original = prescient_fast.load(out / "models/base"), prescient_fast.load(model)
    assert torch.equal(probed.embedding, original.embedding) and files_of(model) == before
    corpus, _ = prepared(data)
    text = torch.tensor([corpus.vocabulary.eos, *corpus.valid]).long()
    logits = probed(text[:-2, None]).futures[0][:, 0] @ probed.output_weight.T + probed.futures[0].bias
    (row,) = (row for row in found["future_words"] if (row["source"], row["n"]) == ("h2", 1))
    assert torch.nn.functional.cross_entropy(logits, text[2:]).exp().item() == pytest.approx(
        row["valid"], rel=1e-4
    )
    assert run("score", out / "models/base", data / "test.txt", "--future", "--out", tmp_path / "a.tsv") == 0


def test_out_is_not_taken_from_a_study_or_from_the_model_itself(model, data, finished, capsys):
    before = files_of(model), files_of(finished)
    assert (
        run("probe", model, *arguments(data, finished)) == run("probe", model, *arguments(data, model)) == 1
    )
    assert all("choose another --out" in line for line in capsys.readouterr().err.splitlines())
    assert (files_of(model), files_of(finished)) == before
