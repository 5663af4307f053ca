"""Classes of English words and of contexts, to ask whether a plan is syntactic.

The classes go by spelling alone, and the word lists are model-labelled.
"""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from prescient_fast.corpus.tokenizer import EOS, UNK
from prescient_fast.study.probes.batched import Task
from prescient_fast.study.results import WordClassRow

CLASSES = ("function word", "name", "number", "unit", "month", "punctuation", "other word", "unknown word")
AFTER_NUMBER, INSIDE_LIST = CONTEXTS = ("after a number", "inside a list")

FUNCTION_WORDS = """
    a an the this that these those some any each every no all both either neither another such
    i me my we us our you your he him his she her it its they them their who whom whose which what
    himself herself itself themselves there here when where why how
    of in on at by for with from to into onto upon over under about above below after before between among
    through throughout during against without within across along around behind beyond despite near off
    out up down per since toward towards until via as than
    and or but nor so yet if because although though while whereas whether unless
    be am is are was were been being have has had having do does did
    will would shall should can could may might must not n't 't 's 're 've 'll 'd 'm
"""
NUMBER_WORDS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
    hundred thousand million billion trillion
"""
UNITS = """
    mm cm m km ft mi yd nmi kn mph kg g mg lb lbs oz t ha hp kw mw shp ihp mbar hpa inhg % °
    millimetres millimeters centimetres centimeters metre metres meter meters kilometre kilometres kilometer
    kilometers inch inches foot feet yard yards mile miles knots acres hectares gram grams kilogram kilograms
    pound pounds ounces ton tons tonnes litres liters gallons degrees percent dollars bits bytes
    seconds minute minutes hour hours day days week weeks month months year years
"""
MONTHS = "January February March April May June July August September October November December"
LISTED = {
    word: name
    for name, words in [("function word", FUNCTION_WORDS), ("number", NUMBER_WORDS), ("unit", UNITS)]
    for word in words.split()
} | dict.fromkeys(MONTHS.split(), "month")
LONGEST_ITEM = 3  # words between the commas of a list


class ClassAccuracy:
    """How often first choices at +n are right, by the class and the context of the word."""

    def __init__(self, text: np.ndarray, words: Sequence[str], device: torch.device) -> None:
        classes = classify(words)
        groups = {"all": np.ones(len(text), bool)} | {
            name: classes[text] == at for at, name in enumerate(CLASSES)
        }
        groups |= context_masks(text, words)
        self.names, self.counts = list(groups), dict[Task, Tensor]()
        arrays = np.array(text), classes, np.stack(list(groups.values()), 1)
        self.text, self.classes, self.groups = (torch.from_numpy(array).to(device) for array in arrays)

    def add(self, tasks: list[Task], positions: Tensor, choices: Tensor) -> None:
        """`choices` is (tasks, positions)."""
        for n in {task.distance for task in tasks}:
            own = [index for index, task in enumerate(tasks) if task.distance == n]
            ahead = positions.to(choices.device) + n
            at, chosen = ahead.clamp(max=len(self.text) - 1), choices[own]
            truth, groups = self.text[at], self.groups[at] & (ahead == at)[:, None]
            marks = torch.ones_like(chosen), chosen == truth, self.classes[chosen] == self.classes[truth]
            for index, counts in zip(own, torch.stack(marks, 1).double() @ groups.double(), strict=True):
                self.counts[tasks[index]] = counts + self.counts.get(tasks[index], 0)

    def rows(self, task: Task) -> list[WordClassRow]:
        return [
            WordClassRow(
                source=task.source, n=task.distance, group=name, count=count, correct=right, same_class=same
            )
            for name, (count, right, same) in zip(
                self.names, self.counts[task].T.long().tolist(), strict=True
            )
        ]


def classify(words: Sequence[str]) -> np.ndarray:
    """Each word's index in `CLASSES`."""
    return np.array([CLASSES.index(_class_of(word)) for word in words], np.int64)


def context_masks(tokens: np.ndarray, words: Sequence[str]) -> dict[str, np.ndarray]:
    """For each of `CONTEXTS`, which tokens are in it. These sort the words to predict, as classes do.

    A list is two or more short items in a row, each between commas, with the commas that close them.
    """
    after_number = np.zeros(len(tokens), bool)
    after_number[1:] = classify(words)[tokens[:-1]] == CLASSES.index("number")

    is_comma = np.array([word in (",", "\u3001", "\u060c") for word in words])[tokens]
    commas, line = np.flatnonzero(is_comma), np.cumsum(np.array([word == EOS for word in words])[tokens])
    short = (np.diff(commas) <= LONGEST_ITEM + 1) & (np.diff(line[commas]) == 0)
    inside_list = np.zeros(len(tokens), bool)
    for item in np.flatnonzero(short[:-1] & short[1:]):
        inside_list[commas[item] + 1 : commas[item + 2] + 1] = True
    return {AFTER_NUMBER: after_number, INSIDE_LIST: inside_list}


def _class_of(word: str) -> str:
    if word == UNK:
        return "unknown word"
    if word in LISTED:
        return LISTED[word]
    if word == EOS or all(unicodedata.category(character)[0] in "PS" for character in word):
        return "punctuation"
    if re.fullmatch(r"\d[\d.,]*(?:st|nd|rd|th|s)?", word):
        return "number"
    if word.istitle() and LISTED.get(word.lower()) in ("function word", "number"):  # it opens a sentence
        return LISTED[word.lower()]
    return "name" if word[0].isupper() else "other word"
