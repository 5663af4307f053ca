from dataclasses import replace

import numpy as np
import pytest
import torch

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.study import tally
from prescient_fast.study.degeneration import measure
from prescient_fast.study.examples import distinct_extremes, poster_positions
from tests.study.made_up import prepared


def test_a_tally_sums_by_article_and_joins_them_when_there_are_many(monkeypatch):
    monkeypatch.setattr(tally, "MOST_ARTICLES", 2)
    sums = tally.Tally(1, {"valid": np.array([0, 2, 4]), "test": np.arange(5)})
    values = torch.tensor([[1.0, 2.0, torch.nan, 4.0]])
    for split in ("valid", "test"):
        sums.add(split, torch.tensor([3, 0, 1, 2]), values, values.isfinite())
        assert sums.means(0)["articles"][split] == {"sums": [2.0, 5.0], "counts": [1, 2]}
    assert sums.means(0)["valid"] == pytest.approx(7 / 3)


def test_the_posters_contexts_are_found_in_order_within_their_lines(data):
    lines = ["Storm , Matt"] * 3217
    lines[3], lines[3216] = "It is closely related", "Storm , they were James Storm , Matt Morgan"
    tokens = " <eos> ".join([*lines, ""]).split()
    vocabulary = Vocabulary(sorted(set(tokens)))
    corpus = replace(prepared(data)[0], vocabulary=vocabulary, valid=np.array(vocabulary.encode(tokens)))
    assert [tokens[at] for at in poster_positions(corpus)] == ["related", "Storm", ",", "Matt", "Morgan"]


def test_a_case_that_recurs_or_spans_several_tokens_is_one_example():
    text, gains = np.arange(1000), torch.zeros(1000)
    text[200], text[299] = text[100], text[99]  # the same next word, and the same last word
    gains[[100, 101, 200, 300, 400, 500, 600, 700, 800]] = torch.tensor([9.0, 8, 7, 6, 5, 4, -3, -2, -1])
    assert distinct_extremes(gains, text) == [100, 400, 500, 600, 700, 800]


def test_repetition_length_and_distinctness():
    looping, varied = [1, 2] * 4, [3, 4, 5, 0, 6, 7, 8, 9]
    assert measure([looping, varied], eos=0) == pytest.approx(
        {
            "repeated_4grams": (3 / 5 + 0) / 2,
            "length": (8 + 3) / 2,
            "distinct_1": 10 / 16,
            "distinct_2": 9 / 14,
            "distinct_3": 8 / 12,
        }
    )
