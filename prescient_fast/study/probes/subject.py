"""A frozen model as the probes see it: named states, and the matrices that turn vectors into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.stream import Carried, carried, layer_states

UNTRAINED = "-untrained"


class Reader(Protocol):
    def zero_state(self, batch: int) -> Carried: ...

    def read(self, tokens: Tensor, state: Carried) -> tuple[dict[str, Tensor], Carried]:
        """States by name, each (steps, batch, width), and what to carry on to the next call."""


@dataclass(frozen=True)
class Subject:
    reader: Reader
    layers: Sequence[str]  # the states that are compared, from first to last
    embedding: Tensor  # (vocabulary, width)
    output_weight: Tensor  # likewise
    output_bias: Tensor
    words: Sequence[str]  # by id; without them there are no word classes
    # The state that gives the next word. To go on from a position, `reader` names all that it carries too.
    next_word: str | None = None
    cells: Sequence[str] = ()  # more states, probed as controls
    untrained: Reader | None = None  # the same layers with their initial weights, as h1-untrained and so on
    projected: bool = True  # whether to probe the layers cut to one width too
    replayable: bool = True  # whether a CUDA graph may capture the readers


class LSTMReader(NamedTuple):
    model: LanguageModel
    cells: Sequence[int] = ()
    suffix: str = ""

    def zero_state(self, batch: int) -> Carried:
        return carried(self.model.zero_state(batch), self.suffix)

    def read(self, tokens: Tensor, state: Carried) -> tuple[dict[str, Tensor], Carried]:
        depth = len(self.model.layers)
        reading = self.model(tokens, layer_states(state, depth, self.suffix), depth=depth, cells=self.cells)
        found = {name + self.suffix: states for name, states in reading.named().items()}
        return found, carried(reading.state, self.suffix)


def lstm_subject(model: LanguageModel, untrained: LanguageModel | None = None) -> Subject:
    """With its `untrained` self, the model is ready for every control."""
    numbers = range(1, len(model.layers) + 1)
    cells = numbers if untrained else ()
    return Subject(
        LSTMReader(model, cells),
        [f"h{number}" for number in numbers],
        model.embedding.detach(),
        model.output_weight.detach(),
        model.output_bias.detach(),
        model.vocabulary.words,
        next_word=f"h{numbers[-1]}" if untrained else None,
        cells=[f"c{number}" for number in cells],
        untrained=LSTMReader(untrained, suffix=UNTRAINED) if untrained else None,
    )
