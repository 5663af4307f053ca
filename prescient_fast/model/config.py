"""The shape of a model: all that is needed to rebuild it before its weights are loaded."""

from dataclasses import dataclass
from typing import Literal

FutureKind = Literal["word", "bag"]


@dataclass(frozen=True)
class FutureConfig:
    """A future module: the word `distance` after the next, or the mean of the next `distance` words."""

    kind: FutureKind
    distance: int
    layer: int  # it reads this layer's output: 2 is h2
    hidden_size: int = 1024


@dataclass(frozen=True)
class PredictorConfig:
    """Model B's predictor, which reads the last layer beside the first future module's vector, or noise."""

    feed: Literal["future", "noise", "zeros"] = "future"
    hidden_size: int = 1024


@dataclass(frozen=True)
class ModelConfig:
    embedding_size: int = 400
    hidden_sizes: tuple[int, ...] = (1150, 1150, 400)
    tied: bool = True
    futures: tuple[FutureConfig, ...] = ()
    predictor: PredictorConfig | None = None


@dataclass(frozen=True)
class Dropouts:
    word: float = 0.0  # whole words of the vocabulary
    input: float = 0.0  # the next three draw one mask per sequence
    between: float = 0.0
    output: float = 0.0
    weight: float = 0.0  # DropConnect on the recurrent matrices
    future: float = 0.0  # inside the future modules and the predictor
