"""How often first choices at +n are right, by the class and the context of the word."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from prescient_fast.study.results import WordClassRow
from prescient_fast.study.word_classes import CLASSES, classify, context_masks


class ClassAccuracy:
    def __init__(self, text: np.ndarray, words: Sequence[str]) -> None:
        self.text, self.classes = torch.from_numpy(np.array(text)), torch.from_numpy(classify(words))
        classes = self.classes[self.text]
        groups = {"all": np.ones(len(text), bool), **{name: classes == at for at, name in enumerate(CLASSES)}}
        groups |= context_masks(text, words)
        self.names = list(groups)
        self.groups = torch.stack([torch.as_tensor(mask) for mask in groups.values()], 1)  # (tokens, groups)
        self.counts: dict[tuple[str, int], Tensor] = {}

    def add(self, source: str, n: int, positions: Tensor, choices: Tensor) -> None:
        inside = positions + n < len(self.text)
        at, choices = positions[inside] + n, choices.cpu()[inside]
        truth = self.text[at]
        marks = torch.ones_like(at), choices == truth, self.classes[choices] == self.classes[truth]
        counts = torch.stack(marks).double() @ self.groups[at].double()
        self.counts[source, n] = counts + self.counts.get((source, n), 0)

    def rows(self) -> list[WordClassRow]:
        return [
            WordClassRow(source=source, n=n, group=group, count=count, correct=correct, same_class=same_class)
            for (source, n), counts in self.counts.items()
            for group, (count, correct, same_class) in zip(self.names, counts.T.long().tolist(), strict=True)
        ]
