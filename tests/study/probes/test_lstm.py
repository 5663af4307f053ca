"""The probes of an LSTM, against plain readings of it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from prescient_fast.corpus.dataset import load_corpus
from prescient_fast.model import stream
from prescient_fast.study.configuration import load_settings
from prescient_fast.study.initial import initial_model
from prescient_fast.study.probes.batched import Task
from prescient_fast.study.probes.forecast import sampled_forecast
from prescient_fast.study.probes.scoring import probe_layers, score_probes
from prescient_fast.study.probes.subject import LSTMReader, lstm_subject
from prescient_fast.study.probes.training import train_probes
from prescient_fast.training.checkpoint import Checkpoint, read
from tests.study.made_up import prepared

CPU, HERE = torch.device("cpu"), Path(__file__).parent


@pytest.fixture(scope="module")
def run(data):
    corpus, settings = prepared(data, {"model.input_gain": 30, "probes.rate": 0.1, "tuning.repeats": 2})
    model, untrained = (initial_model(replace(settings, seed=seed), corpus, CPU) for seed in (1, 2))
    model.embedding.mul_(20)  # so that the next word matters
    return (
        model,
        train_probes(lstm_subject(model, untrained), corpus, settings, Checkpoint()),
        corpus,
        settings,
    )


def states_of(probes, tokens):
    found, _ = probes.sources.read(torch.as_tensor(tokens).long()[:, None], probes.sources.zero_state(1))
    return {name: x[:, 0] for name, x in found.items()}


def test_the_sources_are_what_their_names_say(run):
    model, probes, corpus, _ = run
    tokens = torch.tensor(corpus.valid).long()
    found, reading = states_of(probes, tokens), model(tokens[:, None])
    torch.testing.assert_close(found["h1"], reading.layers[0][:, 0])
    torch.testing.assert_close(found["c2"][-1], reading.state[1][1][0])
    assert not torch.allclose(found["h1-untrained"], found["h1"], atol=0.1)

    weighted = model.embedding[tokens] * probes.sources.word_weights[tokens, None]
    removed = weighted.unfold(0, 4, 1).mean(2) - found["weighted-embedding"][3:]
    strongest = torch.linalg.svd(weighted.unfold(0, 4, 1).mean(2)).Vh[0]
    assert F.cosine_similarity(removed, strongest[None]).abs().min() > 0.9
    assert found["h1-projected"].shape[1] == 8
    best = torch.linalg.eigvalsh(found["h1"].T.cov())[-8:].sum().item()
    assert found["h1-projected"].var(0).sum().item() == pytest.approx(best, rel=0.02)


def test_changing_later_tokens_changes_no_source(run):
    _, probes, corpus, _ = run
    text = np.array(corpus.valid)
    before, after = states_of(probes, text), states_of(probes, np.concatenate([text[:300], text[300:][::-1]]))
    for name in {task.source for task in probes.modules}:
        assert torch.equal(before[name][:300], after[name][:300]) and not torch.equal(
            before[name], after[name]
        )


def test_scores_are_those_of_each_probe_alone_on_one_long_reading(run, monkeypatch):
    model, probes, corpus, settings = run
    for name, value in {"SHORTEST_COLUMN": 65, "ROWS": 200}.items():
        monkeypatch.setattr(stream, name, value)
    scores, text = score_probes(probes, corpus, settings), torch.tensor(corpus.test).long()
    states = states_of(probes, [corpus.vocabulary.eos, *corpus.test[:-1]])
    checked = 0
    for repeat, training in enumerate([scores, *scores["repeats"]]):
        for row in training["future_words"]:
            probe, n = probes.modules[Task(row["source"], "word", row["n"], repeat)], row["n"]
            logits = F.linear(probe(states[row["source"]][:-n]), model.output_weight, probe.bias)
            assert row["test"] == pytest.approx(F.cross_entropy(logits, text[n:]).exp().item(), rel=1e-4)
        for row in training["future_bags"]:
            vectors = probes.modules[Task(row["source"], "bag", 3, repeat)](states[row["source"]][:-2])
            pair = vectors, model.embedding[text].unfold(0, 3, 1).mean(2)
            assert row["test"] == pytest.approx(F.cosine_similarity(*pair).mean().item(), abs=1e-5)
            axis = probes.modules[Task("constant", "bag", 3)].out.bias
            centred = F.cosine_similarity(*(x - (x @ axis)[:, None] * axis for x in pair)).mean().item()
            assert row["centred"]["test"] == pytest.approx(centred * (row["source"] != "constant"), abs=1e-5)
        checked += len(training["future_words"] + training["future_bags"])
    assert checked == len(probes.modules) == 33 + 16
    first, again = (training["future_words"][0] for training in (scores, *scores["repeats"]))
    assert first["source"] == again["source"] and first["test"] != again["test"]


def test_scoring_reads_each_split_once(run, monkeypatch):
    _, probes, corpus, settings = run
    original, counts = LSTMReader.read, []

    def counting(reader, tokens, state):
        counts.append(tokens.numel() * (reader.suffix == ""))
        return original(reader, tokens, state)

    monkeypatch.setattr(LSTMReader, "read", counting)
    sampled = score_probes(probes, corpus, settings)["sampled_words"]
    assert {sum(row["articles"]["valid"]["counts"]) for row in sampled} == {16}
    assert sum(counts) == len(corpus.valid) + len(corpus.test) + 2 * 16 * 4 * 2  # positions, samples, words


def test_sampling_the_words_between_finds_the_exact_marginal(run, monkeypatch):
    model, probes, _, settings = run
    monkeypatch.setattr("prescient_fast.study.probes.forecast.BLOCK", 4)
    settings = replace(settings, evaluation=replace(settings.evaluation, samples=20_000))
    firsts, targets, words = (
        torch.tensor([3, 4, 5]),
        torch.tensor([[5, 7, 9], [0, 0, 0], [6, 8, 2]]),
        len(model.vocabulary),
    )
    states = {
        name: x[0] for name, x in probes.sources.read(firsts[None], probes.sources.zero_state(3))[0].items()
    }
    torch.manual_seed(0)
    losses, choices = sampled_forecast(
        probes.sources.subject, states, targets, torch.tensor([0, 2]), settings
    )

    between = torch.cartesian_prod(torch.arange(words), torch.arange(words)).T
    for at, row in enumerate([0, 2]):
        chances = model(torch.cat([firsts[row].expand(1, words**2), between])).logits.softmax(2)
        paths = chances[:2].gather(2, between[:, :, None]).prod(0)[:, 0]
        for n in (1, 2):
            exact, task = paths @ chances[n], Task("sampled", "word", n)
            assert (-losses[task][at]).exp().item() == pytest.approx(exact[targets[row, n]].item(), rel=0.05)
            assert exact[choices[task][at]] > 0.97 * exact.max()


def test_each_probe_keeps_its_best_check(run, tmp_path):
    model, _, corpus, settings = run
    options = replace(settings.probes, steps=20, checks=10, rate=0.1, embedding_rate=0.1)
    settings, corpus = (
        replace(settings, probes=options, controls=False),
        replace(corpus, train=corpus.train[:9]),
    )
    corpus = replace(corpus, future=corpus.future[:60])
    probes = train_probes(lstm_subject(model), corpus, settings, Checkpoint())
    (curve,) = (curve["held_out"] for curve in probes.curves if curve["name"] == "h1 +1")
    assert curve[-1] > 1.05 * min(curve)  # it overfits so short a text
    found = score_probes(probes, replace(corpus, valid=corpus.future[40:]), settings)["future_words"][0]
    assert np.log(found["valid"]) == pytest.approx(min(curve), rel=1e-4)


def test_two_other_models_are_probed_with_the_same_luck(run, tmp_path):
    model, _, corpus, settings = run
    ours, theirs = (
        probe_layers(model, name, corpus, settings, Checkpoint(tmp_path)) for name in ("-a", "-b")
    )
    assert [(row["source"], row["n"]) for row in ours] == [("h1-a", 1), ("h2-a", 1)]
    assert [row["articles"] for row in ours] == [row["articles"] for row in theirs]
    assert len(list(tmp_path.iterdir())) == 4


def test_probes_of_format_1_give_the_scores_that_they_gave_then(tmp_path):
    old, work = HERE.parent / "format-1-run", shutil.copytree(HERE / "format-1", tmp_path / "work")
    changes = {"corpus.data": str(old / "text"), "controls": True, "seed": 1, "probes.context": 1}
    settings = load_settings("demo", old / "settings.toml", changes | {"tuning.repeats": 1})
    corpus = load_corpus(settings.corpus)
    base, untrained = (initial_model(settings, corpus, CPU) for _ in range(2))
    base.load_state_dict(read(old / "run/work/seed-1/base.safetensors").tensors)
    probes = train_probes(lstm_subject(base, untrained), corpus, settings, Checkpoint(work))
    scores = score_probes(probes, corpus, settings)
    scores["centred"] = [row | row["centred"] for row in scores["future_bags"]]
    for section, expected in json.loads((work / "scores.json").read_text()).items():
        assert {row["source"]: row["valid"] for row in scores[section]} == pytest.approx(expected, abs=1e-4)
