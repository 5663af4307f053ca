"""What users ask to have changed in a model's states as it reads."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from prescient_fast.analysis.patches import UNMARKED, Patch
from prescient_fast.analysis.reading import Reader
from prescient_fast.analysis.running import check_layers
from prescient_fast.analysis.stimuli import Text, read_stimuli
from prescient_fast.analysis.tokens import Splitter, Tokens, places
from prescient_fast.errors import UserError
from prescient_fast.model.language_model import LanguageModel

Positions = str | int | Collection[int]  # a phrase, or token ids, which count from 1 in each sentence
Units = Mapping[int, Iterable[int]]  # layers count from 1, as in "h2"; units from 0, as columns do


@dataclass(frozen=True)
class Intervention:
    """Set `units` of a layer's `state`, once it has read each token `at`. None stands for all of either.

    They are set to zero, to their mean over the text `mean_of`, or to their values in the sentence `source`
    at its tokens `source_at`, which are `at` unless given.
    """

    layer: int
    units: Collection[int] | None = None
    _: KW_ONLY
    state: Literal["h", "c", "both"] = "both"
    at: Positions | None = None
    source: str | None = None
    source_at: Positions | None = None
    mean_of: Text | None = None

    def __post_init__(self) -> None:
        if self.state not in ("h", "c", "both"):
            raise UserError(f"an intervention's state must be h, c or both, not {self.state!r}")
        if self.source is not None and (self.mean_of is not None or not isinstance(self.source, str)):
            raise UserError("an intervention takes either one sentence as its source, or a text as mean_of")
        if (self.source is None and self.source_at is not None) or (
            self.source is not None and self.at is None
        ):
            raise UserError("an intervention's source needs `at`, and its source_at needs a source")


Interventions = Intervention | Iterable[Intervention]


class Finder:
    """Marks the tokens at some positions, and remembers whether it has ever found one."""

    def __init__(self, at: Positions, splitter: Splitter) -> None:
        self.at, self.found = at, False
        self.phrase = splitter.unfinished([at]) if isinstance(at, str) else None
        self.numbers = [] if isinstance(at, str) else _whole_numbers(at, "positions")
        self.size = len(self.numbers if self.phrase is None else self.phrase.ids)
        if self.size == 0 or min(self.numbers, default=1) < 1:
            raise UserError(
                f"an intervention is at a phrase or at token ids, which count from 1, not at {at!r}"
            )

    def __call__(self, tokens: Tokens) -> np.ndarray:
        """For each token, which of the positions it is."""
        marks, place = np.full(len(tokens.ids), UNMARKED), places(tokens.lengths)
        for index, number in enumerate(self.numbers):
            marks[place == number - 1] = index
        if self.phrase is not None:
            starts = np.flatnonzero(place + self.size <= tokens.lengths.repeat(tokens.lengths))
            for index, word in enumerate(self.phrase.ids):
                starts = starts[tokens.ids[starts + index] == word]
                if self.phrase.unknown[index]:
                    starts = starts[tokens.typed[starts + index] == self.phrase.typed[index]]
            for index in range(self.size):
                marks[starts + index] = index
        self.found |= bool((marks != UNMARKED).any())
        return marks


def listed(interventions: Interventions, silence: Units | None) -> list[Intervention]:
    chosen = [interventions] if isinstance(interventions, Intervention) else list(interventions)
    return chosen + [Intervention(layer, list(units)) for layer, units in (silence or {}).items()]


def prepare(model: LanguageModel, splitter: Splitter, interventions: Iterable[Intervention]) -> list[Patch]:
    return [_patch(model, splitter, intervention) for intervention in interventions]


def check_found(patches: Iterable[Patch]) -> None:
    """An intervention that changed nothing would read as one that had no effect."""
    for patch in patches:
        if isinstance(patch.mark, Finder) and not patch.mark.found:
            raise UserError(f"the intervention is at {patch.mark.at!r}, which is nowhere in the text")


def _patch(model: LanguageModel, splitter: Splitter, asked: Intervention) -> Patch:
    (layer,) = _whole_numbers([asked.layer], "layer")
    check_layers([layer], len(model.layers))
    zeros = model.zero_state(1)[layer - 1][0]
    size, kinds = zeros.shape[1], "hc" if asked.state == "both" else asked.state
    units = torch.zeros(size, dtype=torch.bool)
    for unit in range(size) if asked.units is None else _whole_numbers(asked.units, "units"):
        if not 0 <= unit < size:
            raise UserError(f"layer {layer} has no unit {unit}: its units are 0 to {size - 1}")
        units[unit] = True
    finder = None if asked.at is None else Finder(asked.at, splitter)
    is_zero = asked.source is None and asked.mean_of is None
    values = dict.fromkeys(kinds, zeros)
    if not is_zero:
        reader = Reader(model, [f"{kind}{layer}" for kind in kinds], zeros.dtype)
        found = (
            _means(reader, splitter, asked.mean_of)
            if asked.source is None
            else _source(reader, splitter, asked)
        )
        values = {name[0]: rows for name, rows in found.items()}
    values = {kind: rows.expand(finder.size if finder else 1, size) for kind, rows in values.items()}
    return Patch(layer, units.to(zeros.device), values, finder, is_zero and not finder and "c" in kinds)


def _means(reader: Reader, splitter: Splitter, text: Text) -> dict[str, Tensor]:
    sums, count = dict.fromkeys(reader.names, torch.zeros((), dtype=torch.float64)), 0
    for tokens in splitter.blocks(read_stimuli(text)):
        count += len(tokens.ids)
        for _, rows in reader.states(tokens):
            sums = {name: total + rows[name].sum(0).cpu().double() for name, total in sums.items()}
    return {name: (total / count).to(reader.device, reader.dtype) for name, total in sums.items()}


def _source(reader: Reader, splitter: Splitter, asked: Intervention) -> dict[str, Tensor]:
    assert asked.source is not None and asked.at is not None
    tokens, wanted = splitter.unfinished([asked.source]), Finder(asked.at, splitter).size
    finder = Finder(asked.at if asked.source_at is None else asked.source_at, splitter)
    marks = finder(tokens)
    if (count := int((marks != UNMARKED).sum())) != wanted or finder.size != wanted:
        raise UserError(
            f"the intervention is at {wanted} tokens, but {finder.at!r} picks {count} in its source: "
            "choose as many with source_at"
        )
    batches, at = [rows for _, rows in reader.states(tokens)], reader.on_device(marks.argsort()[-wanted:])
    return {name: torch.cat([rows[name] for rows in batches])[at] for name in reader.names}


def _whole_numbers(values: object, what: str) -> list[int]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    listed = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(isinstance(value, Integral) and not isinstance(value, bool) for value in listed):
        raise UserError(f"an intervention's {what} must be given in whole numbers, not {values!r:.60}")
    return list(dict.fromkeys(map(int, listed)))
