import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.evaluation.class_accuracy import ClassAccuracy
from prescient_fast.study.evaluation.examples import poster_positions
from prescient_fast.study.evaluation.model_scores import predict_text
from prescient_fast.study.evaluation.reading import read_stream
from prescient_fast.study.experiments.base import initial_model, train_from_scratch
from prescient_fast.study.experiments.heads import FrozenModel, OwnOutput, Probe, sources_for
from prescient_fast.study.experiments.multitask import Table3
from prescient_fast.study.experiments.probes import new_module, train_probes
from prescient_fast.study.training.loop import Plan, held_out_losses, train
from prescient_fast.study.training.optimiser import Member
from tests.study.made_up import new_lab

SEARCH = {"tuning.rates": [0.001, 0.01], "tuning.mixes": [0, 0.5], "tuning.future_weights": [0.1, 1]}


@pytest.fixture(scope="module")
def table(data, tmp_path_factory):
    lab = new_lab(data, tmp_path_factory.mktemp("work"), SEARCH | {"tuning.predictor_rates": [0.01, 0.1]})
    base = train_from_scratch("base", initial_model(lab), lab).model
    return Table3(base, train_probes(base, lab), lab)


@pytest.fixture(scope="module")
def contenders(table):
    return table.whole_models() | table.predictors()


def test_the_default_model_has_the_papers_size():
    with torch.device("meta"):
        model = LanguageModel(ModelConfig(), Vocabulary(["<eos>", *map(str, range(33_277))]))
    assert sum(weight.numel() for weight in model.parameters()) == 33_556_078


def test_changing_later_tokens_changes_no_prediction(table, contenders):
    text, cut = np.array(table.lab.corpus.valid), 300
    other = np.concatenate([text[:cut], text[cut:][::-1]])

    def vectors(sources, head, text):
        ((_, rows),) = read_stream(sources, text, head.horizon)
        return head(rows, sources.model)[0][1].input

    cases = [(table.probes.sources, probe) for probe in table.probes.trained]
    for contender in contenders.values():
        head = contender.head or OwnOutput(contender.model)
        cases.append((sources_for([head], table.base if contender.head else contender.model), head))
    assert len(cases) == 30 + 10
    for sources, head in cases:
        before, after = vectors(sources, head, text), vectors(sources, head, other)
        assert torch.equal(before[: cut + 1], after[: cut + 1])  # position `cut` has read text[:cut]
        assert not torch.equal(before, after)


def test_each_model_and_its_control_get_as_many_different_trials(contenders):
    for name, contender in contenders.items():
        tried = {(trial["rate"], trial["mix"], trial["future_weight"]) for trial in contender.trials}
        assert len(tried) == (1 if name == "A-scratch" else 4)
        assert all(
            (weight > 0) == (name in ("A", "A-bag", "A-scratch", "B", "B-bag")) for *_, weight in tried
        )


def test_the_model_that_is_kept_is_its_best_trial(table, contenders):
    for name in ("fine-tuned", "A", "A-bag", "B", "B-bag", "B-random"):
        model, text = contenders[name].model, table.lab.corpus.valid
        features = model(torch.tensor([model.vocabulary.eos, *text[:-1]])[:, None]).features[:, 0]
        logits = features @ model.output_weight.T + model.output_bias
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(text).long())
        assert math.exp(loss) == pytest.approx(min(t["valid"] for t in contenders[name].trials), rel=1e-5)


def test_b_leaves_the_lstm_alone_and_trains_its_future_module(table, contenders):
    base, b = table.base_with_probes().state_dict(), contenders["B"].model.state_dict()
    changed = {key.split(".")[0] for key in base.keys() & b.keys() if not torch.equal(base[key], b[key])}
    assert changed == {"futures"}


def test_with_a_vanishing_rate_every_b_is_the_base(table, tmp_path, data):
    lab = new_lab(data, tmp_path, {"tuning.predictor_rates": [1e-20]})
    heads = {name: found.head for name, found in replace(table, lab=lab).predictors().items()}
    found = predict_text(table.base, heads | {"base": OwnOutput(table.base)}, lab.corpus.test)
    for name in heads:
        torch.testing.assert_close(found[name].losses, found["base"].losses)


def test_fine_tuning_is_a_without_its_future_loss(table, tmp_path, data):
    lab = new_lab(data, tmp_path, {"tuning.future_weights": [1e-20], "controls": False})
    found = replace(table, lab=lab).whole_models()
    torch.testing.assert_close(found["A"].model.embedding, found["fine-tuned"].model.embedding)
    assert not torch.equal(found["A"].model.embedding, table.base.embedding)


def test_probes_side_by_side_learn_as_they_would_alone_and_each_stops_at_its_best(table, tmp_path, data):
    def trained(rate_factors):
        lab = new_lab(data, tmp_path / str(rate_factors), {"probes.checks": 12})
        members = []
        for factor in rate_factors:
            torch.manual_seed(0)
            module = new_module(table.base, "word", torch.ones(12), table.base.output_bias, 8)
            members.append(Member(Probe("h1", "word", 1, module, dropout=0), factor))
        experiment = FrozenModel(sources_for([members[0].module], table.base), members)
        corpus = lab.corpus
        plan = Plan("probes", lab.batches(corpus.train[:5]), 24, lab.settings.probes, corpus.valid)
        return train(experiment, plan, lab), held_out_losses(experiment, corpus.valid, lab)

    (together, kept), ((alone,), _) = trained([1, 20]), trained([1])
    assert together[0]["held_out"] == pytest.approx(alone["held_out"], rel=1e-5)
    assert together[1]["held_out"][-1] > min(together[1]["held_out"])  # it overfits those 5 tokens
    assert kept.tolist() == pytest.approx([min(history["held_out"]) for history in together])


def test_class_accuracy_counts_the_word_at_plus_n():
    words = ["<eos>", "7", "km", "miles", "ran"]
    accuracy = ClassAccuracy(np.array([4, 1, 2, 4, 1, 3]), words)
    accuracy.add("h1", 1, torch.arange(6), torch.tensor([1, 2, 0, 0, 2, 0]))
    found = {row["group"]: (row["count"], row["correct"], row["same_class"]) for row in accuracy.rows()}
    assert (found["all"], found["number"]) == ((5, 2, 3), (2, 1, 1))
    assert found["unit"] == found["after a number"] == (2, 1, 2)


def test_the_posters_contexts_are_found_in_order_within_their_lines(table):
    lines = ["Storm , Matt"] * 3217
    lines[3], lines[3216] = "It is closely related", "Storm , they were James Storm , Matt Morgan"
    tokens = " <eos> ".join([*lines, ""]).split()
    vocabulary = Vocabulary(sorted(set(tokens)))
    corpus = replace(table.lab.corpus, vocabulary=vocabulary, valid=np.array(vocabulary.encode(tokens)))
    assert [tokens[at] for at in poster_positions(corpus)] == ["related", "Storm", ",", "Matt", "Morgan"]
