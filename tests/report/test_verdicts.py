import pytest

from prescient_fast.report.checks import Check
from prescient_fast.report.findings import Findings
from prescient_fast.report.verdicts import judge
from prescient_fast.study.intervals import Estimate
from tests.report.made_up import BAGS, MODELS, SAMPLED, WORDS, made_up_run


def verdicts(*runs):
    return [conclusion.verdict for conclusion in judge(Findings(runs))]


def three_seeds(**world):
    return [made_up_run(seed, repeats=0, **world) for seed in range(3)]


def without(scores, name):
    return {key: value for key, value in scores.items() if key != name}


def test_where_the_poster_is_right_all_is_supported():
    assert verdicts(*three_seeds()) == ["supported"] * 4 + ["pre-caching"]


def test_one_seeds_repeats_decide_all_but_what_was_trained_from_scratch():
    assert verdicts(made_up_run()) == ["supported"] * 4 + ["undecided"]
    assert verdicts(made_up_run(words=WORDS | {"h2-myopic": 200}))[4] == "undecided"


@pytest.mark.parametrize("models", [MODELS, MODELS | {"B": 70}])
def test_one_training_decides_nothing(models):
    conclusions = judge(Findings([made_up_run(repeats=0, models=models)]))
    assert {conclusion.verdict for conclusion in conclusions} == {"undecided"}
    assert all("luck of training" in conclusion.reason for conclusion in conclusions)


def test_where_nothing_was_learnt_nothing_is_judged():
    flat = {"words": dict.fromkeys(WORDS, 900), "bags": dict.fromkeys(BAGS, 0.3)}
    runs = three_seeds(**flat, models=dict.fromkeys(MODELS, 900))
    assert verdicts(*runs) == ["undecided"] * 5
    assert judge(Findings(runs))[3].reason.startswith("The run is too small to tell.")


@pytest.mark.parametrize(
    ("world", "number", "verdict"),
    [
        ({"words": WORDS | {"unigram": 100, "embedding": 80}}, 1, "contradicted"),
        ({"words": WORDS | {"unigram": 100}}, 1, "undecided"),  # the probes learnt nothing from any source
        ({"words": WORDS | {"h2-untrained": 230}}, 1, "undecided"),  # any recurrence would do
        ({"sampled": SAMPLED | {"sampled": 230}}, 1, "undecided"),  # knowing each next word would do
        ({"sampled": {}}, 1, "undecided"),
        (
            {"words": WORDS | {"embedding": 200}, "bags": BAGS | {"weighted-embedding": 0.6}},
            2,
            "contradicted",
        ),
        ({"words": WORDS | {"embedding": 200}}, 2, "undecided"),  # words and bags disagree
        ({"bags": BAGS | {"constant": 0.6}}, 2, "undecided"),
        ({"words": WORDS | {"h3": 220}}, 3, "contradicted"),
        ({"words": WORDS | {"h3-projected": 230}}, 3, "undecided"),  # it was the width
        ({"words": {"h1": 300, "unigram": 900}}, 3, "undecided"),  # there is no earlier layer
        ({"models": MODELS | {"B": 67.0}}, 4, "contradicted"),
        ({"models": MODELS | {"B-no-future": 65.65}}, 4, "contradicted"),  # any path from h2 would do
        ({"models": without(MODELS, "B-no-future")}, 4, "undecided"),
        ({"models": MODELS | {"B-zeros": 65.0}}, 4, "undecided"),
        ({"models": dict.fromkeys(MODELS, 70)}, 4, "undecided"),  # the tuning did nothing
        ({"changed": 0.5}, 4, "undecided"),
        ({"models": MODELS | {"myopic": 71.7, "matched": 71.7}}, 5, "breadcrumbs"),
        ({"words": WORDS | {"h2-myopic": 240}}, 5, "breadcrumbs"),  # its states hold as much
        ({"words": WORDS | {"h2-myopic": 330}}, 5, "myopia gap"),  # it may only remember less
        ({"models": MODELS | {"matched": 80}}, 5, "myopia gap"),  # the probes compare unlike models
        ({"words": without(WORDS, "h2-matched")}, 5, "myopia gap"),
    ],
)
def test_each_control_can_overturn_its_conclusion(world, number, verdict):
    assert verdicts(*three_seeds(**world))[number - 1] == verdict


def test_a_gain_that_the_trainings_disagree_on_is_undecided():
    runs = [made_up_run(seed, models=MODELS | {"B": score}) for seed, score in enumerate([63.0, 66.8, 65.0])]
    assert verdicts(*runs)[3] == "undecided"
    assert verdicts(runs[0] | {"repeats": [run["repeats"][0] for run in runs[1:]]})[3] == "undecided"


@pytest.mark.parametrize(
    ("interval", "finding"),
    [
        ((-0.003, -0.001), "too small to matter"),
        ((0.0, 0.0), "too small to matter"),
        ((-1.0, -0.6), "gain"),
        ((-1.0, -0.1), "gain, perhaps too small"),
        ((0.6, 1.0), "loss"),
        ((-1.0, 0.1), "undecided"),
        (None, "undecided"),
    ],
)
def test_a_finding_says_whether_the_effect_matters(interval, finding):
    assert Check("", "extra", Estimate(0, interval), "perplexity", -0.5, "below", 100).finding == finding


def test_probes_of_a_base_that_diverged_decide_nothing():
    assert set(verdicts(*three_seeds(models=MODELS | {"base": 1e300}))) == {"undecided"}


def test_layers_are_chosen_on_validation():
    run = made_up_run()
    for row in run["future_words"]:
        if row["source"] == "h1":
            row["test"] = 1.0
    assert judge(Findings([run]))[0].checks[0].statement == "h2 beats unigram at word +1"


def test_the_reason_is_the_check_that_weighs_most():
    first, _, third, *_ = judge(Findings([made_up_run(words=WORDS | {"h3-projected": 230})]))
    assert first.reason.startswith("It holds that h2 beats unigram at word +1: 2")
    assert third.reason.startswith("It is false that h2-projected beats h3-projected")
