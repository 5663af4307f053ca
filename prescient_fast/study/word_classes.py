"""Classes of English words and of contexts, to ask whether a plan is syntactic.

The classes go by spelling alone, and the word lists are model-labelled.
"""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from prescient_fast.corpus.tokenizer import EOS, UNK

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


def classify(words: Sequence[str]) -> np.ndarray:
    """Each word's index in `CLASSES`."""
    return np.array([CLASSES.index(_class_of(word)) for word in words], np.int64)


def context_masks(tokens: np.ndarray, words: Sequence[str]) -> dict[str, np.ndarray]:
    """For each of `CONTEXTS`, whether the text up to and including each token is in it.

    A list is a comma that closes a short item, itself opened by a comma: "James Storm , Matt Hardy ,".
    """
    is_comma = np.array([word in (",", "、", "\u060c") for word in words])[tokens]
    commas, line = np.flatnonzero(is_comma), np.cumsum(np.array([word == EOS for word in words])[tokens])
    closes_item = (np.diff(commas) <= LONGEST_ITEM + 1) & (np.diff(line[commas]) == 0)
    inside_list = np.zeros(len(tokens), bool)
    inside_list[commas[1:][closes_item]] = True
    return {AFTER_NUMBER: classify(words)[tokens] == CLASSES.index("number"), INSIDE_LIST: inside_list}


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
