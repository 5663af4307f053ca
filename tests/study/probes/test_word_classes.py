import numpy as np
import torch

from prescient_fast.study.probes.batched import Task
from prescient_fast.study.probes.word_classes import CLASSES, ClassAccuracy, classify, context_masks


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


def test_class_accuracy_counts_the_word_at_plus_n():
    words = ["<eos>", "7", "km", "miles", "ran"]
    accuracy = ClassAccuracy(np.array([4, 1, 2, 4, 1, 3]), words, torch.device("cpu"))
    choices = torch.tensor([1, 2, 0, 0, 2, 0])
    for positions in torch.arange(6).flip(0).split(4):
        accuracy.add(positions, {Task("h1", "word", n): choices[positions] for n in (1, 2)})
    found = {(r["n"], r["group"]): (r["count"], r["correct"], r["same_class"]) for r in accuracy.rows(0)}
    assert (found[1, "all"], found[1, "number"], found[2, "all"]) == ((5, 2, 3), (2, 1, 1), (4, 0, 0))
    assert found[1, "unit"] == found[1, "after a number"] == (2, 1, 2)
