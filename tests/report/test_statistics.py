import numpy as np
import pytest
import scipy.stats

from prescient_fast.errors import UserError
from prescient_fast.study.statistics import (
    Estimate,
    mean,
    merge_runs,
    paired_difference,
    share,
    share_difference,
)
from tests.report.made_up import made_up_run, measured


def test_the_interval_over_seeds_is_students():
    values = [69.4, 69.3, 70.1]
    assert mean(values).interval == pytest.approx(
        tuple(scipy.stats.ttest_1samp(values, 0).confidence_interval())
    )
    assert mean([69.4]) == Estimate(69.4)


def test_the_interval_spans_both_kinds_of_luck():
    assert Estimate(0, (-1, 2), (-3, 1)).interval == (-3, 2)


def test_the_bootstrap_agrees_with_scipys_on_articles_of_uneven_length():
    random = np.random.default_rng(0)
    counts = random.integers(50, 3000, 60)
    sums = counts * (4 + random.normal(0, 0.3, 60) + random.normal(0, 0.03, (2, 60)))
    ours, theirs = (
        [{"test": np.exp(side.sum() / counts.sum()), "articles": {"test": {"sums": side, "counts": counts}}}]
        for side in sums
    )

    def difference(first, second, counts, axis):
        return np.exp(first.sum(axis) / counts.sum(axis)) - np.exp(second.sum(axis) / counts.sum(axis))

    expected = scipy.stats.bootstrap(
        (*sums, counts), difference, paired=True, method="percentile", random_state=0
    )
    interval = paired_difference(ours, theirs, "test", perplexity=True).interval
    assert interval == pytest.approx(tuple(expected.confidence_interval), abs=0.15 * expected.standard_error)


def test_equal_models_are_told_apart_about_one_time_in_twenty():
    random, told_apart = np.random.default_rng(0), 0
    for _ in range(300):
        low, high = paired_difference(
            [measured(70, random)], [measured(70, random)], "test", perplexity=True
        ).interval
        told_apart += not low <= 0 <= high
    assert 6 <= told_apart <= 30


def test_articles_without_scored_tokens_do_not_count():
    row = {"test": 1.0, "articles": {"test": {"sums": [1, 1, 1] + [0] * 9, "counts": [1, 1, 1] + [0] * 9}}}
    assert paired_difference([row], [row], "test", perplexity=False).interval is None


def test_intervals_of_shares():
    wilson = scipy.stats.binomtest(12, 80).proportion_ci(method="wilson")
    assert share([12 / 80], 80).interval == pytest.approx(tuple(wilson))
    # With many tokens, Newcombe's interval is the normal one.
    reach = 1.96 * (0.5 * 0.5 / 1e5 + 0.2 * 0.8 / 1e5) ** 0.5
    assert share_difference([0.5], [0.2], 100_000).interval == pytest.approx(
        (0.3 - reach, 0.3 + reach), abs=2e-5
    )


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
        (lambda run: run["language_models"].pop(), "not every run has"),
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
