import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from prescient_fast.study.building import build
from prescient_fast.study.objective import DELAY, NextWord, Row
from prescient_fast.study.probes.subject import lstm_subject
from prescient_fast.study.probes.training import train_probes
from prescient_fast.study.tuning import tune
from prescient_fast.study.variants import CONTROLS, POSTER
from prescient_fast.training.checkpoint import Checkpoint
from tests.study.made_up import prepared, trained_base

SEARCH = {"tuning.rates": [0.001, 0.01], "tuning.mixes": [0, 0.5], "tuning.future_weights": [0.1, 1]}
VARIANTS = {variant.name: variant for variant in (*POSTER, *CONTROLS)}


@pytest.fixture(scope="module")
def start(data):
    corpus, settings = prepared(data)
    base = trained_base(corpus, settings).row.model
    return base, train_probes(lstm_subject(base), corpus, settings, Checkpoint())


@pytest.fixture(scope="module")
def repeats(data, start):
    return tuned(data, start, SEARCH | {"tuning.predictor_rates": [0.01, 0.1]})


def tuned(data, start, changes, names=VARIANTS):
    return tune([VARIANTS[name] for name in names], *start, *prepared(data, changes), Checkpoint())


def features(row, text, settings):
    objective = NextWord([row], settings.recipe).eval()
    tokens = torch.tensor([row.model.vocabulary.eos, *text[:-1]])[:, None]
    return objective.read(tokens, objective.zero_state(1))[0][0].features[:, 0]


def test_changing_later_tokens_changes_no_prediction(data, repeats):
    (corpus, settings), cut = prepared(data), 300
    other = np.concatenate([corpus.valid[:cut], corpus.valid[cut:][::-1]])
    for trained in repeats[0].values():
        before, after = (features(trained.row, text, settings) for text in (corpus.valid, other))
        assert torch.equal(before[: cut + 1], after[: cut + 1])  # position `cut` has read text[:cut]
        assert not torch.equal(before, after)


def test_each_model_and_its_control_get_as_many_different_trials(repeats):
    for name, trained in repeats[0].items():
        tried = {(trial["rate"], trial["mix"], trial["future_weight"]) for trial in trained.trials}
        assert len(tried) == 4
        assert all((weight > 0) == (name in ("A", "A-bag", "B", "B-bag")) for *_, weight in tried)


def test_each_repeat_is_another_training_at_the_same_setting_and_keeps_its_best_check(data, repeats):
    corpus, settings = prepared(data)
    for name in VARIANTS:
        first, second = (repeat[name] for repeat in repeats)
        assert first.history != second.history and first.trials[1:] == second.trials[1:]
        for row, history, _ in (first, second):
            logits = F.linear(
                features(row, corpus.valid, settings), row.model.embedding, row.model.output_bias
            )
            loss = F.cross_entropy(logits, torch.tensor(corpus.valid).long())
            assert loss.item() == pytest.approx(min(history["start"], *history["held_out"]), rel=1e-5)


def test_a_row_that_tuning_only_harms_is_the_base(data, start):
    (found, _) = tuned(data, start, {"tuning.rates": [0.5], "tuning.predictor_rates": [2.0]}, ["A", "B"])
    tokens = torch.arange(12)[:, None]
    for row, history, (trial,) in found.values():
        assert trial["steps"] == 0 and trial["valid"] < math.exp(min(history["held_out"]))
        assert torch.equal(row.model(tokens).logits, start[0](tokens).logits)


@pytest.mark.parametrize(
    ("name", "starts_as_the_probe", "trains"),
    [
        ("B", True, {"hidden", "out", "bias"}),
        ("B-no-future", False, {"hidden", "out"}),
        ("B-shuffled", True, {"hidden", "out"}),
        ("B-untrained", False, set()),
    ],
)
def test_b_and_its_controls_train_only_what_they_should(
    data, start, repeats, name, starts_as_the_probe, trains
):
    (base, probes), settings = start, prepared(data)[1]
    before, after = build(VARIANTS[name], base, probes, settings), repeats[0][name].row.model
    probe = probes.modules["h2", "word", 1, 0]
    assert torch.equal(before.futures[0].hidden.weight, probe.hidden.weight) == starts_as_the_probe
    old, new = before.futures[0].state_dict(), after.futures[0].state_dict()
    assert {key.split(".")[0] for key in old if not torch.equal(old[key], new[key])} == trains
    torch.testing.assert_close(
        after.layers.state_dict(), trained_base(*prepared(data)).row.model.layers.state_dict()
    )


def test_b_shuffled_reads_an_earlier_state_across_windows(data, start):
    settings = prepared(data)[1]
    models = [build(VARIANTS[name], *start, settings) for name in ("B", "B-shuffled")]
    objective = NextWord(list(map(Row, (VARIANTS["B"], VARIANTS["B-shuffled"]), models)), settings.recipe)
    state, vectors = objective.eval().zero_state(2), []
    for tokens in (torch.arange(300).view(150, 2) % 11).split(40):
        readings, state = objective.read(tokens, state)
        vectors.append(torch.stack([reading.futures[0] for reading in readings]))
    current, earlier = torch.cat(vectors, 1)
    torch.testing.assert_close(earlier[DELAY:], current[:-DELAY])


def test_fine_tuning_is_a_without_its_future_loss(data, start):
    found, _ = tuned(data, start, {"tuning.future_weights": [1e-20]}, ["fine-tuned", "A"])
    torch.testing.assert_close(found["A"].row.model.embedding, found["fine-tuned"].row.model.embedding)
    assert not torch.equal(found["A"].row.model.embedding, start[0].embedding)


@pytest.mark.parametrize(("kind", "distance"), [("word", 1), ("word", 2), ("bag", 3)])
def test_the_loss_is_next_word_plus_lambda_times_the_future_loss(data, start, kind, distance):
    settings = prepared(data, {"dropout.future": 0})[1]
    variant = replace(VARIANTS["B"], future=kind, distance=distance)
    model = build(variant, *start, settings)
    objective = NextWord([Row(variant, model, 0.3)], settings.recipe).train()
    window = torch.randint(12, (5 + objective.horizon, 2), generator=torch.Generator().manual_seed(0))
    reading = model(window[:5])
    if kind == "word":
        logits = F.linear(reading.futures[0], model.embedding, model.futures[0].bias)
        future = F.cross_entropy(logits.flatten(0, 1), window[-5:].flatten())
    else:
        means = sum(model.embedding[window[n : n + 5]] for n in (1, 2, 3))
        future = 1 - F.cosine_similarity(reading.futures[0], means, dim=2).mean()
    expected = F.cross_entropy(reading.logits.flatten(0, 1), window[1:6].flatten()) + 0.3 * future
    torch.testing.assert_close(objective(window, objective.zero_state(2)).total, expected)
