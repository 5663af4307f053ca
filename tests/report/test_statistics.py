import json

import pytest

from prescient_fast.errors import UserError
from prescient_fast.study.intervals import mean
from prescient_fast.study.statistics import merge_runs
from tests.report.made_up import made_up_run


def test_merging_gives_means_and_intervals():
    runs = [made_up_run(2), made_up_run(0), made_up_run(1)]
    results, expected = merge_runs(runs), mean([run["language_models"][0]["test"] for run in runs])
    assert [run["seed"] for run in results["runs"]] == [0, 1, 2]
    assert results["language_models"][0]["model"] == "base"
    assert results["language_models"][0]["test"] == pytest.approx(expected.value)
    assert results["language_models"][0]["interval"]["test"] == pytest.approx(expected.interval)
    assert set(merge_runs(runs[:1])["future_words"][0]) == {"source", "n", "valid", "test"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda run: run.update(seed=0), "seed 0 comes twice"),
        (lambda run: run["settings"]["model"].update(tied=False), "model.tied differs"),
        (lambda run: run["settings"].update(base="theirs"), "base's perplexity differs"),
        (lambda run: run["corpus"]["hashes"].update(train="cd" * 32), "train text differs"),
        (lambda run: run["corpus"].update(vocabulary=5), "vocabulary's size differs"),
        (lambda run: run.pop("language_models"), "having Table 3 differs"),
    ],
)
def test_runs_that_are_not_paired_are_not_merged(spoil, cause):
    other = made_up_run(1)
    spoil(other)
    with pytest.raises(UserError, match=cause):
        merge_runs([made_up_run(0), other])


def test_the_same_data_under_another_path_merges():
    other = made_up_run(1)
    other["settings"]["corpus"]["data"] = "elsewhere"
    assert len(merge_runs([made_up_run(0), other])["runs"]) == 2


def test_a_seed_from_before_a_setting_and_a_row_merges_with_a_later_one():
    early, late = made_up_run(0), made_up_run(1)
    del early["seconds"], early["caveats"], early["repeats"]
    early["language_models"] = [row for row in early["language_models"] if row["model"] != "myopic"]
    late["settings"]["repeats"] = 3
    results = merge_runs([early, late])
    assert "myopic" not in [row["model"] for row in results["language_models"]]
    assert results["caveats"] == [
        "These are left out, because not every seed has them: myopic.",
        "Some seeds come from an earlier version, which trained probes and Table 3 differently.",
    ]


def test_the_caveats_of_all_seeds_stand_once_at_the_top():
    runs = [made_up_run(0) | {"caveats": ["One."]}, made_up_run(1) | {"caveats": ["One.", "Two."]}]
    assert merge_runs(runs)["caveats"] == ["One.", "Two."]


def test_a_model_that_diverged_has_no_mean():
    runs = [made_up_run(0), made_up_run(1)]
    runs[1]["language_models"][2]["test"] = 1e304
    results = json.loads(json.dumps(merge_runs(runs), allow_nan=False))
    assert results["language_models"][2]["test"] is None
    assert results["caveats"] == ["These diverged in training, and have no score: A."]
