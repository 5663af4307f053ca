import pytest

from prescient_fast.report.findings import Findings
from prescient_fast.report.verdicts import judge
from tests.report.made_up import BAGS, MODELS, WORDS, made_up_run


def verdicts(*runs):
    return [conclusion.verdict for conclusion in judge(Findings(runs))]


@pytest.mark.parametrize("seeds", [1, 3])
def test_where_the_poster_is_right_all_is_supported(seeds):
    assert verdicts(*map(made_up_run, range(seeds))) == ["supported"] * 4


@pytest.mark.parametrize("seed", range(5))
def test_where_nothing_differs_nothing_is_supported(seed):
    flat = {
        "words": dict.fromkeys(WORDS, 900),
        "bags": dict.fromkeys(BAGS, 0.3),
        "models": dict.fromkeys(MODELS, 900),
    }
    assert "supported" not in verdicts(made_up_run(seed, **flat))


@pytest.mark.parametrize(
    ("world", "number", "verdict"),
    [
        ({"words": WORDS | {"unigram": 100}}, 1, "contradicted"),
        ({"words": WORDS | {"h2-untrained": 230}}, 1, "undecided"),  # any recurrence would do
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
        ({"models": MODELS | {"B-zeros": 65.0}}, 4, "undecided"),
        ({"changed": 0.5}, 4, "undecided"),
    ],
)
def test_each_control_can_overturn_its_conclusion(world, number, verdict):
    assert verdicts(made_up_run(**world))[number - 1] == verdict


def test_a_gain_that_the_seeds_disagree_on_is_undecided():
    runs = [made_up_run(seed, models=MODELS | {"B": score}) for seed, score in enumerate([63.0, 66.8, 65.0])]
    assert verdicts(*runs)[3] == "undecided"


def test_layers_are_chosen_on_validation():
    run = made_up_run()
    for row in run["future_words"]:
        if row["source"] == "h1":
            row["test"] = 1.0
    assert judge(Findings([run]))[0].checks[0].statement == "h2 beats unigram at word +1"


def test_the_reason_is_the_check_that_weighs_most():
    first, _, third, _ = judge(Findings([made_up_run(words=WORDS | {"h3-projected": 230})]))
    assert first.reason.startswith("It holds that h2 beats unigram at word +1: 2")
    assert third.reason.startswith("It is false that h2-projected beats h3-projected")
