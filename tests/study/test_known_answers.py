"""Made-up corpora, on which the right findings are known."""

import math

import pytest

from prescient_fast.report.findings import Findings
from prescient_fast.report.verdicts import judge
from prescient_fast.study.probes.scoring import probe_layers
from prescient_fast.study.variants import BASE, MYOPIC
from prescient_fast.training.checkpoint import Checkpoint
from tests.study.made_up import (
    KEYS,
    NO_DROPOUT,
    chain_line,
    delayed_line,
    findings,
    prepared,
    random_line,
    train,
    trained_base,
    write_corpus,
)

LEARNING = NO_DROPOUT | {
    "corpus.max_overlap": 1,
    "model.embedding_size": 16,
    "model.hidden_sizes": [16],
    "recipe.epochs": 5,
    "recipe.rate": 0.03,
    "recipe.beta1": 0.8,
    "recipe.batch_size": 32,
    "recipe.activation_penalty": 0,
    "recipe.change_penalty": 0,
    "probes.steps": 60,
    "probes.rate": 0.03,
    "probes.hidden_size": 16,
    "checkpoint.steps": 200,
}


def ordinary_and_myopic(tmp_path, line):
    """Their perplexities of the next word, and those of their probes at +1."""
    corpus, settings = prepared(write_corpus(tmp_path / "data", line, (2000, 200, 200)), LEARNING)
    both = [trained_base(corpus, settings, variant=variant) for variant in (BASE, MYOPIC)]
    probes = [probe_layers(trained.row.model, "", corpus, settings, Checkpoint()) for trained in both]
    return [math.exp(min(t.history["held_out"])) for t in both], [rows[0]["test"] for rows in probes]


def test_the_myopic_model_falls_behind_where_a_word_must_be_kept_for_later(tmp_path):
    # Of a line's 8 tokens, the key and 5 fillers cannot be known. Without the key, nor could the value.
    knowing, not_knowing = (KEYS * 2**5) ** (1 / 8), (KEYS * 2**5 * KEYS) ** (1 / 8)
    for ordinary, myopic in ordinary_and_myopic(tmp_path, delayed_line):
        assert 0.98 * knowing < ordinary < 0.95 * not_knowing and myopic > 1.05 * ordinary


def test_the_myopic_model_keeps_up_in_a_first_order_chain(tmp_path):
    next_word, plus_one = ordinary_and_myopic(tmp_path, chain_line)
    assert next_word[0] < 0.75**-0.75 * 4**0.25  # as if every step were the draw between +1 and +3
    for ordinary, myopic in (next_word, plus_one):
        assert myopic == pytest.approx(ordinary, rel=0.01)


def test_on_independent_words_nothing_beats_the_unigram_and_nothing_is_supported(tmp_path, no_report):
    data = write_corpus(tmp_path / "data", random_line, lines=(1500, 600, 600))
    changes = {"recipe.epochs": 2, "probes.steps": 20, "probes.distances": [1], "checkpoint.steps": 200}
    assert train(data, tmp_path / "out", changes=NO_DROPOUT | changes) == 0
    run = findings(tmp_path / "out")
    unigram = min(row["test"] for row in run["future_words"] if row["source"] == "unigram")
    assert min(row["test"] for row in run["future_words"] + run["language_models"]) > 0.998 * unigram
    (constant,) = (row["test"] for row in run["future_bags"] if row["source"] == "constant")
    assert max(row["test"] for row in run["future_bags"]) < constant + 0.005
    assert not {conclusion.verdict for conclusion in judge(Findings([run]))} & {"supported", "pre-caching"}
