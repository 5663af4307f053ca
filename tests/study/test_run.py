import json
import shutil
from typing import get_type_hints

import pytest
import torch

from prescient_fast.cli import main
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import load, save
from prescient_fast.study.results import CONTROLS, Run
from tests.study.made_up import findings, models_of, prepared, stock_perplexity, train


def test_a_run_leaves_its_tables_its_report_and_its_models(finished):
    results = json.loads((finished / "results.json").read_text())
    (run,) = results["runs"]
    assert run.keys() == get_type_hints(Run).keys() - {"model"}
    assert {"base", "probes", "myopic", "scoring models"} < run["seconds"].keys()
    named = {"matched", *CONTROLS, *(control for controls in CONTROLS.values() for control in controls)}
    assert {row["model"] for row in results["language_models"]} == named
    assert {"h1", "c2", "h2-untrained", "h1-projected", "h2-myopic", "h2-matched", "unigram"} < {
        r["source"] for r in run["future_words"]
    }
    assert {row["source"] for row in run["sampled_words"]} - {r["source"] for r in run["future_words"]} == {
        "sampled"
    }
    saved = {path.name for path in (finished / "models").glob("[!.]*")}
    assert saved == named - {"B-no-future", "B-zeros", "B-untrained", "B-shuffled"}
    assert [future.distance for future in load(finished / "models/base").config.futures] == [1, 2]
    assert (finished / "report.html").exists() and not (finished / "work").exists()


def test_reported_figures_are_those_of_the_saved_models(finished, data):
    run, text = findings(finished), prepared(data)[0].test
    reported = {row["model"]: row for row in run["language_models"]}
    base = load(finished / "models/base")
    assert reported["base"]["test"] == pytest.approx(stock_perplexity(base, text), rel=1e-5)

    tokens, targets = torch.tensor([base.vocabulary.eos, *text[:-1]])[:, None], torch.tensor(text).long()
    choices = {}
    for name in ["base", *(path.name for path in (finished / "models").glob("[!.]*"))]:
        model = load(finished / "models" / name)
        logits = model(tokens).features[:, 0] @ model.output_weight.T + model.output_bias
        choices[name] = logits.argmax(1)
        perplexity = torch.nn.functional.cross_entropy(logits, targets).exp().item()
        assert reported[name]["test"] == pytest.approx(perplexity, rel=1e-5)
        changed = (choices[name] != choices["base"]).double().mean().item()
        assert reported[name]["changed"]["test"] == pytest.approx(changed, abs=1 / len(text))

    logits = base(tokens).futures[1][:-2, 0] @ base.output_weight.T + base.futures[1].bias
    (row,) = (row for row in run["future_words"] if (row["source"], row["n"]) == ("h2", 2))
    assert row["test"] == pytest.approx(
        torch.nn.functional.cross_entropy(logits, targets[2:]).exp().item(), rel=1e-5
    )


def test_the_mean_of_continuous_surprisals_is_the_reported_perplexity(finished, data, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["score", str(finished / "models/B"), str(data / "test.txt"), "--continuous", "--device", "cpu"])
    bits = [float(line.split("\t")[3]) for line in capsys.readouterr().out.splitlines()[1:]]
    (row,) = (row for row in findings(finished)["language_models"] if row["model"] == "B")
    assert 2 ** (sum(bits) / len(bits)) == pytest.approx(row["test"], rel=1e-4)


def test_more_seeds_add_to_a_finished_run_and_each_is_the_run_of_that_seed(
    finished, data, tmp_path, no_report
):
    shutil.copytree(finished, tmp_path / "more")
    moved = shutil.copytree(data, tmp_path / "moved")
    assert train(moved, tmp_path / "more", "--seeds", 2) == train(moved, tmp_path / "alone", "--seed", 1) == 0
    assert findings(tmp_path / "more", 0) == findings(finished)
    assert findings(tmp_path / "more", 1) == findings(tmp_path / "alone", 1)
    assert findings(tmp_path / "more", 1)["language_models"] != findings(finished)["language_models"]
    assert models_of(tmp_path / "more/seeds/1") == models_of(tmp_path / "alone")


def test_a_given_base_of_any_shape_is_studied_unchanged(finished, data, tmp_path):
    torch.manual_seed(0)
    given = LanguageModel(ModelConfig(6, (10,), tied=False), load(finished / "models/base").vocabulary)
    save(given, tmp_path / "given")
    assert train(data, tmp_path / "out", "--base", tmp_path / "given") == 0
    reported = {row["model"]: row["valid"] for row in findings(tmp_path / "out")["language_models"]}
    assert reported["base"] == pytest.approx(stock_perplexity(given, prepared(data)[0].valid))
    assert reported["fine-tuned"] < reported["base"] and "A-scratch" not in reported
    (caveat,) = json.loads((tmp_path / "out/results.json").read_text())["caveats"]
    assert "may have trained on the future text" in caveat


def test_without_controls_the_posters_rows_remain(finished, data, tmp_path, no_report):
    assert train(data, tmp_path, "--no-controls") == 0
    run = findings(tmp_path)
    assert {row["source"] for row in run["future_words"]} == {"h1", "h2", "weighted-embedding", "unigram"}
    assert run["language_models"][0] == findings(finished)["language_models"][0]
    assert len(run["language_models"]) == 7 and run["sampled_words"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "missing.txt"], "missing.txt"),
        (["--future-data", "missing.txt"], "missing.txt"),
        (["--config", "missing.toml"], "missing.toml"),
        (["--data", "empty.txt"], "empty.txt"),
        (["--batch-size", "4000"], "too few for one batch"),
        (["--set", "probes.windows=[3, 400]"], "text is too short"),
        (["--preset", "huge"], "best, demo, poster"),
        (["--epochs", "0"], "recipe.epochs"),
        (["--epochs", "1e308"], "recipe.epochs must be less"),
        (["--epochs", "many"], "--epochs"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--device", "tpu"], "tpu"),
        (["--base", "."], "not a saved model"),
    ],
)
def test_bad_input_gets_one_line_before_anything_is_written(
    data, tmp_path, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    assert train(data, "out", *options) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()


def test_model_b_is_refused_as_a_base(finished, data, tmp_path, capsys):
    assert train(data, tmp_path, "--base", finished / "models/B") == 1
    assert "is a model B" in capsys.readouterr().err


@pytest.mark.slow
def test_the_demo_beats_the_unigram(tmp_path):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["train", "--out", str(tmp_path), "--device", "cpu"])
    results = json.loads((tmp_path / "results.json").read_text())
    plus_one = {row["source"]: row for row in results["future_words"] if row["n"] == 1}
    for split in ("valid", "test"):
        assert results["language_models"][0][split] < plus_one["h2"][split] < plus_one["unigram"][split]
