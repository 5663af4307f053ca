import numpy as np
import pytest

from prescient_fast.study.degeneration import MEASURES, measure
from prescient_fast.study.word_classes import CLASSES, classify, context_masks


def test_word_classes():
    expected = {
        "function word": "the The of 's may",
        "name": "James NASA Москва",
        "number": "6 1990s 3.5 21st Three",
        "unit": "kilograms km %",
        "month": "May",
        "punctuation": ", @-@ <eos> 。",
        "other word": "lobster 我",
        "unknown word": "<unk>",
    }
    for name, words in expected.items():
        assert {CLASSES[index] for index in classify(words.split())} == {name}


def test_contexts_mark_the_words_to_predict():
    text = "up to 6 kg , however , they were Ann , Bo Li , Cy , and Di , <eos> a , b , 7".split()  # noqa: SIM905
    words = sorted(set(text))
    masks = context_masks(np.array([words.index(word) for word in text]), words)
    assert np.array(text)[masks["after a number"]].tolist() == ["kg"]
    assert (
        " ".join(np.array(text)[masks["inside a list"]]) == "however , they were Ann , Bo Li , Cy , and Di ,"
    )


def test_a_text_without_commas_has_no_list():
    assert not context_masks(np.array([0, 0]), ["a"])["inside a list"].any()


def test_degeneration():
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
    assert measure([[1]], eos=0).keys() == MEASURES.keys()
