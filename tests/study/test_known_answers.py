import json

import pytest

from prescient_fast.report.findings import Findings
from prescient_fast.report.verdicts import judge
from tests.study.made_up import FILLERS, KEYS, NO_DROPOUT, findings, random_line, train, write_corpus

LEARNING = NO_DROPOUT | {
    "recipe.epochs": 5,
    "probes.steps": 100,
    "probes.hidden_size": 32,
    "checkpoint.steps": 200,
}


def test_the_probe_finds_a_word_that_the_context_fixes_two_ahead(tmp_path, no_report):
    data = write_corpus(tmp_path / "data", lines=(1000, 100, 100))
    changes = LEARNING | {"controls": False, "model.hidden_sizes": [32, 8]}
    assert train(data, tmp_path / "out", changes=changes) == 0
    found = {
        row["source"]: row["test"] for row in findings(tmp_path / "out")["future_words"] if row["n"] == 1
    }
    # Of a line's 16 tokens, 5 keys and 5 fillers cannot be known. Without its key, nor could the 5 values.
    knowing, not_knowing = (KEYS * FILLERS) ** (5 / 16), (KEYS * FILLERS * KEYS) ** (5 / 16)
    assert 0.98 * knowing < found["h1"] < (knowing + not_knowing) / 2
    assert found["unigram"] == pytest.approx(13, rel=0.02)


def test_on_independent_words_nothing_beats_the_unigram_and_nothing_is_supported(tmp_path):
    data = write_corpus(tmp_path / "data", random_line, lines=(1500, 600, 600))
    assert train(data, tmp_path / "out", changes=LEARNING | {"recipe.epochs": 2, "probes.steps": 40}) == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    unigram = min(row["test"] for row in results["future_words"] if row["source"] == "unigram")
    assert min(row["test"] for row in results["future_words"] + results["language_models"]) > 0.998 * unigram
    (constant,) = (row["test"] for row in results["future_bags"] if row["source"] == "constant")
    assert max(row["test"] for row in results["future_bags"]) < constant + 0.005
    assert not {c.verdict for c in judge(Findings(results["runs"]))} & {"supported", "pre-caching"}
