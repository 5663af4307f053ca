"""The rows of Table 3, as data: what is trained, what is fed, and which losses count."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.model.config import FutureConfig, FutureKind
from prescient_fast.model.language_model import Reading
from prescient_fast.study.results import B_CONTROLS
from prescient_fast.study.settings import Settings

Lstm = Literal["tuned", "frozen", "scratch"]
Module = Literal["probe", "random", "untrained"]
Feed = Literal["future", "earlier", "noise", "zeros"]
CHOICES = {"lstm": get_args(Lstm), "module": get_args(Module)}
CHOICES |= {"future": (*get_args(FutureKind), None), "feed": (*get_args(Feed), None)}


@dataclass(frozen=True)
class Variant:
    """The defaults describe the poster's model A."""

    name: str
    description: str = ""
    controls: tuple[str, ...] = ("fine-tuned",)  # the rows that it must beat
    # The base's LSTM trains further, or stays as it is, or is trained anew by the base's recipe.
    lstm: Lstm = "tuned"
    future: FutureKind | None = "word"  # what its future module predicts, if it has one
    distance: int | None = None  # by default +1 for a word, and tuning.window for a bag
    layer: int | None = None  # that the module reads; by default tuning.layer
    # The module starts as the trained probe, or from random weights, or keeps random weights.
    module: Module = "probe"
    future_loss: bool = True
    # What a predictor gets beside the last layer. "earlier" is the future vector of another position.
    feed: Feed | None = None
    loss: Callable[[Reading, Tensor], Tensor] | None = None  # of a reading and its next words; times λ
    myopic: bool = False  # h and c are detached between steps
    saved: bool = True

    @property
    def has_weight(self) -> bool:
        """Whether there is a λ to choose."""
        return bool(self.future and self.future_loss) or self.loss is not None

    def future_config(self, settings: Settings) -> FutureConfig | None:
        if self.future is None:
            return None
        tuning, depth = settings.tuning, len(settings.model.hidden_sizes)
        distance = (1 if self.future == "word" else tuning.window) if self.distance is None else self.distance
        layer = min(tuning.layer, depth) if self.layer is None else self.layer
        return FutureConfig(self.future, distance, layer, settings.probes.hidden_size)


BASE = Variant("base", controls=(), lstm="scratch", future=None)
B = Variant("B", controls=B_CONTROLS, lstm="frozen", feed="future")
_B_CONTROL = replace(B, controls=(), future_loss=False, saved=False)

POSTER = (
    # Its future module runs for nothing, so that it draws the same dropout masks as A.
    Variant("fine-tuned", controls=("base",), future_loss=False),
    Variant("A"),
    Variant("A-bag", future="bag"),
    replace(_B_CONTROL, name="B-random", future=None, feed="noise", saved=True),
    B,
    replace(B, name="B-bag", future="bag"),
)
CONTROLS = (
    replace(_B_CONTROL, name="B-no-future", module="random"),
    replace(_B_CONTROL, name="B-zeros", future=None, feed="zeros"),
    replace(_B_CONTROL, name="B-untrained", module="untrained"),
    replace(_B_CONTROL, name="B-shuffled", feed="earlier"),
)
A_SCRATCH = Variant("A-scratch", controls=("base",), lstm="scratch", module="random")
MYOPIC = replace(BASE, name="myopic", controls=("base",), myopic=True)
MATCHED = replace(BASE, name="matched")  # the base again, stopped at the myopic model's perplexity
NAMES = tuple(variant.name for variant in (BASE, *POSTER, *CONTROLS, A_SCRATCH, MYOPIC, MATCHED))


def table_3(settings: Settings, added: Sequence[Variant] = ()) -> list[Variant]:
    """The rows that follow the base under `settings`, and then a user's own."""
    variants = [*POSTER, *CONTROLS] if settings.controls else [*POSTER]
    if settings.controls and settings.base is None:
        variants += [A_SCRATCH, MYOPIC, MATCHED]
    for variant in added:
        if objection := _objection(variant, [BASE, *variants], settings):
            raise UserError(f"the variant {variant.name!r} {objection}")
        variants.append(variant)
    return variants


def _objection(variant: Variant, earlier: Sequence[Variant], settings: Settings) -> str | None:
    names, future = [*NAMES, *(other.name for other in earlier)], variant.future_config(settings)
    if not re.fullmatch(r"\w[\w+.-]*", variant.name) or variant.name.lower() in map(str.lower, names):
        return "needs a name of its own, made of letters, digits and hyphens"
    for name, choices in CHOICES.items():
        if getattr(variant, name) not in choices:
            return f"has {name}={getattr(variant, name)!r}, and {name} must be one of {choices}"
    if unknown := set(variant.controls) - set(names):
        return f"has a control that is no earlier row: {', '.join(sorted(unknown))}"
    if variant.lstm == "frozen" and variant.feed is None:
        return "needs a feed, since nothing else changes a frozen LSTM's predictions"
    if variant.lstm == "scratch" and settings.base:
        return "cannot be trained from scratch with a given base"
    if variant.feed in ("future", "earlier") and future is None:
        return "needs a future module to feed its predictor"
    if variant.feed == "earlier" and variant.saved:
        return "needs saved=False, since a saved model reads only the current state"
    if future and not 1 <= future.layer <= len(settings.model.hidden_sizes):
        return f"reads layer {future.layer}, which the model lacks"
    setting = "distances" if variant.future == "word" else "windows"
    if future and future.distance not in getattr(settings.probes, setting):
        return f"starts from a probe, so probes.{setting} must include {future.distance}"
    return None
