import numpy as np
import pytest
import scipy.stats

from prescient_fast.report.findings import Scores
from prescient_fast.study.intervals import mean, paired_difference, share

TRUE_GAP = 0.02  # in nats


def row(losses, lengths, **keys):
    articles = {"test": {"sums": losses * lengths, "counts": lengths}}
    return {**keys, "test": np.exp(losses @ lengths / lengths.sum()), "articles": articles}


def study(random, seeds, repeats, training, text, both):
    """Runs on a new text of 40 uneven articles. The arguments are how far each luck moves the difference."""
    lengths = np.ceil(random.lognormal(7, 0.8, 40))
    control = 4 + random.normal(0, 0.1, 40)
    gap = TRUE_GAP + random.normal(0, text * 5, 40)

    def trained():
        luck = random.normal(0, training * (seeds * repeats) ** 0.5)
        luck += random.normal(0, both * 5 * (seeds * repeats) ** 0.5, 40)
        rows = [row(control + gap + luck, lengths, model="B"), row(control, lengths, model="B-random")]
        return {"language_models": rows}

    return [trained() | {"repeats": [trained() for _ in range(repeats - 1)]} for _ in range(seeds)]


@pytest.mark.parametrize(("seeds", "repeats"), [(1, 3), (3, 1), (10, 1)])
@pytest.mark.parametrize(
    "luck", [(4e-3, 1e-3, 1e-3), (1e-3, 4e-3, 1e-3), (3e-3, 3e-3, 3e-3)], ids=["training", "text", "all"]
)
def test_intervals_cover_the_truth_95_times_in_100(seeds, repeats, luck):
    random, studies = np.random.default_rng(seeds), 1000
    truth = np.exp(4 + TRUE_GAP) - np.exp(4)
    covered = 0
    for _ in range(studies):
        scores = Scores(study(random, seeds, repeats, *luck), "language_models")
        low, high = scores.compare("B", "B-random", 0, "test")[0].interval
        covered += low <= truth <= high
    print(f"{covered / studies:.1%}")
    assert 0.93 <= covered / studies <= 0.97


def test_equal_luck_of_training_and_of_text_widens_the_interval_by_root_two():
    def width(*luck):
        random = np.random.default_rng(0)
        studies = (Scores(study(random, 30, 1, *luck), "language_models") for _ in range(30))
        return np.mean([np.ptp(scores.compare("B", "B-random", 0, "test")[0].interval) for scores in studies])

    training, text, both = width(3e-3, 0, 0), width(0, 3e-3, 0), width(3e-3, 3e-3, 0)
    assert both == pytest.approx(np.hypot(training, text), rel=0.05)
    assert both > 1.25 * max(training, text)


def test_the_interval_over_seeds_is_students():
    values = [69.4, 69.3, 70.1]
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert mean(values).interval == pytest.approx(tuple(expected))


def test_without_luck_of_training_the_interval_is_the_bootstraps():
    random = np.random.default_rng(0)
    lengths = random.integers(50, 3000, 200)
    losses = 4 + random.normal(0, 0.3, 200) + random.normal(0, 0.03, (2, 200))

    def difference(first, second, lengths, axis):
        return np.exp(first.sum(axis) / lengths.sum(axis)) - np.exp(second.sum(axis) / lengths.sum(axis))

    expected = scipy.stats.bootstrap(
        (*losses * lengths, lengths), difference, paired=True, method="percentile", random_state=0
    )
    ours, theirs = ([[row(side, lengths)]] * 3 for side in losses)
    interval = paired_difference(ours, theirs, "test", perplexity=True).interval
    assert interval == pytest.approx(tuple(expected.confidence_interval), abs=0.15 * expected.standard_error)


@pytest.mark.parametrize(
    ("trainings", "lengths", "obstacle"),
    [(1, [9] * 12, "only once"), (3, [9] * 4 + [0] * 8, "fewer than 5 articles")],
)
def test_an_interval_needs_both_kinds_of_luck(trainings, lengths, obstacle):
    rows = [[row(np.ones(12), np.array(lengths))]] * trainings
    estimate = paired_difference(rows, rows, "test", perplexity=True)
    assert estimate.interval is None
    assert obstacle in estimate.obstacle


def test_intervals_of_shares():
    wilson = scipy.stats.binomtest(300, 2000).proportion_ci(method="wilson")
    assert share([0.15] * 3, 2000).interval == pytest.approx(tuple(wilson), abs=1e-3)
    reach = 1.96 * (0.5 * 0.5 / 1e5 + 0.2 * 0.8 / 1e5) ** 0.5
    assert share([0.5] * 3, 10**5, [0.2] * 3).interval == pytest.approx((0.3 - reach, 0.3 + reach), abs=2e-5)
    assert share([0.4, 0.5, 0.6], 10**5).interval == pytest.approx(mean([0.4, 0.5, 0.6]).interval, abs=1e-3)
