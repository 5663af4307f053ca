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
from prescient_fast.study.probes.batched import ByTask, Task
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
        self.counts: dict[Task, Tensor] = {}
        self.names = ["all", *CLASSES, *CONTEXTS] if words else []
        if words:
            classes = classify(words)
            masks = [text >= 0, *(classes[text] == at for at in range(len(CLASSES)))]
            groups = np.stack([*masks, *context_masks(text, words).values()], 1)
            self.text, self.classes, self.groups = (
                torch.tensor(x).to(device) for x in (text, classes, groups)
            )

    def add(self, positions: Tensor, choices: ByTask) -> None:
        for n in dict.fromkeys(task.distance for task in choices if self.names):
            tasks, ahead = (
                [task for task in choices if task.distance == n],
                positions.to(self.text.device) + n,
            )
            at, chosen = ahead.clamp(max=len(self.text) - 1), torch.stack([choices[task] for task in tasks])
            truth, groups = self.text[at], self.groups[at] & (ahead == at)[:, None]
            marks = torch.ones_like(chosen), chosen == truth, self.classes[chosen] == self.classes[truth]
            for task, counts in zip(tasks, torch.stack(marks, 1).double() @ groups.double(), strict=True):
                self.counts[task] = counts + self.counts.get(task, 0)

    def rows(self, repeat: int) -> list[WordClassRow]:
        return [
            WordClassRow(source=source, n=n, group=group, count=count, correct=correct, same_class=same_class)
            for (source, _, n, own_repeat), counts in self.counts.items()
            if own_repeat == repeat
            for group, (count, correct, same_class) in zip(self.names, counts.T.long().tolist(), strict=True)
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
