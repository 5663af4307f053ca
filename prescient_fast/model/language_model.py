"""The AWD-LSTM language model of Merity et al. (2018), with the study's future modules."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from prescient_fast.model.config import Dropouts, FutureConfig, FutureKind, ModelConfig
from prescient_fast.model.future import FutureModule, Predictor
from prescient_fast.nn.weight_drop import WeightDropLSTM
from prescient_fast.ops.dropout import locked_dropout
from prescient_fast.ops.embedding import embed
from prescient_fast.ops.precision import at_least_fp32, autocast_dtype
from prescient_fast.ops.stack import State

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class LayerStates(NamedTuple):
    output: Tensor  # (steps, batch, hidden)
    cells: Tensor | None  # likewise, if they were asked for
    last: State  # h and c after the last step, each (batch, hidden)


RunLayer = Callable[[int, WeightDropLSTM, Tensor, State, bool], LayerStates]


def run_layer(number: int, layer: WeightDropLSTM, x: Tensor, state: State, with_cells: bool) -> LayerStates:
    """How the forward pass calls layer `number`, counted from 1. An intervention wraps this function."""
    before = state[0][None], state[1][None]
    if with_cells:
        (output,), (cells,), (h, c) = layer.states(x, before)
    else:
        (output, (h, c)), cells = layer(x, before), None
    return LayerStates(output, cells, (h[0], c[0]))


@dataclass
class Reading:
    """What the model makes of some tokens. Tensors are (steps, batch, width)."""

    embedded: Tensor  # the first layer's input
    layers: list[Tensor]  # each layer's output, before dropout
    cells: dict[int, Tensor]  # by layer, from 1: those that were asked for
    dropped: Tensor  # the last layer's output, after dropout
    features: Tensor  # scored against `output_weight`, these give the next word
    futures: list[Tensor]  # each future module's vectors
    state: list[State]
    model: "LanguageModel" = field(repr=False)

    @property
    def logits(self) -> Tensor:
        """Of the next word: (steps, batch, vocabulary). They are computed on each use."""
        return F.linear(self.features, self.model.output_weight, self.model.output_bias)

    def named(self) -> dict[str, Tensor]:
        """The states by name: embedding, h1, c1 and so on."""
        outputs = {f"h{number}": output for number, output in enumerate(self.layers, 1)}
        return {"embedding": self.embedded, **outputs, **{f"c{n}": cells for n, cells in self.cells.items()}}


class LanguageModel(nn.Module):
    """Computes in its weights' dtype, or in autocast's. The state between calls is at least fp32."""

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        sizes = (config.embedding_size, *config.hidden_sizes)
        if config.tied and sizes[0] != sizes[-1]:
            raise UserError(f"a tied model's last layer ({sizes[-1]}) must match its embedding ({sizes[0]})")
        self.config, self.vocabulary, self._dropouts = config, vocabulary, Dropouts()
        words = len(vocabulary)
        self.embedding = nn.Parameter(torch.empty(words, sizes[0]).uniform_(-0.1, 0.1))
        self.layers = _listed(map(WeightDropLSTM, sizes, sizes[1:]))
        self.decoder = (
            None if config.tied else nn.Parameter(torch.empty(words, sizes[-1]).uniform_(-0.1, 0.1))
        )
        self.output_bias = nn.Parameter(torch.zeros(words))
        self.futures = _listed(map(self._new_future_module, config.futures))
        vector_size = self.vector_size(config.futures[0].kind) if config.futures else sizes[-1]
        self.predictor = Predictor(sizes[-1], vector_size, config.predictor) if config.predictor else None

    @property
    def dropouts(self) -> Dropouts:
        return self._dropouts

    @dropouts.setter
    def dropouts(self, dropouts: Dropouts) -> None:
        self._dropouts = dropouts
        for layer in self.layers:
            layer.weight_dropout = dropouts.weight

    @property
    def output_weight(self) -> Tensor:
        return self.embedding if self.decoder is None else self.decoder

    def vector_size(self, kind: FutureKind) -> int:
        return (self.output_weight if kind == "word" else self.embedding).shape[1]

    def _new_future_module(self, future: FutureConfig) -> FutureModule:
        words = len(self.vocabulary) if future.kind == "word" else None
        state_size = self.config.hidden_sizes[future.layer - 1]
        return FutureModule(state_size, future.hidden_size, self.vector_size(future.kind), words)

    def with_heads(
        self,
        futures: Mapping[FutureConfig, FutureModule],
        predictor: Predictor | None = None,
        share_lstm: bool = False,
    ) -> "LanguageModel":
        """A copy with copies of these modules in place of its own. It may share all other weights."""
        shared = [self.vocabulary, *(self.parameters() if share_lstm else ())]
        model = copy.deepcopy(self, {id(item): item for item in shared})
        model.futures, model.predictor = copy.deepcopy((_listed(futures.values()), predictor))
        predictor_config = predictor.config if predictor else None
        model.config = replace(self.config, futures=tuple(futures), predictor=predictor_config)
        return model.train(self.training)

    def zero_state(self, batch: int) -> list[State]:
        dtype = at_least_fp32(self.embedding.dtype)
        pairs = (self.embedding.new_zeros(2, batch, size, dtype=dtype) for size in self.config.hidden_sizes)
        return [(pair[0], pair[1]) for pair in pairs]

    def embed(self, tokens: Tensor) -> Tensor:
        """The first layer's input, in the dtype that the layers compute in."""
        shares = (self.dropouts.word, self.dropouts.input) if self.training else (0.0, 0.0)
        return embed(tokens, self.embedding, *shares, autocast_dtype(self.embedding))

    def forward(
        self,
        tokens: Tensor,  # (steps, batch)
        state: list[State] | None = None,
        *,
        depth: int | None = None,
        cells: Collection[int] = (),
        futures: bool = True,
        run_layer: RunLayer = run_layer,
    ) -> Reading:
        """Read `tokens` from `state`, or from zeros.

        `cells` are the layers, from 1, whose cell states are wanted. With a `depth`, only so many layers
        run, and nothing after them. Without `futures`, future modules run only to feed a predictor.
        """
        state = state or self.zero_state(tokens.shape[1])
        x = embedded = self.embed(tokens)
        outputs, found_cells, last = [], {}, []
        for number, layer in enumerate(islice(self.layers, depth), 1):
            states = run_layer(number, layer, x, state[number - 1], number in cells)
            outputs.append(states.output)
            last.append(states.last)
            if states.cells is not None:
                found_cells[number] = states.cells
            share = self.dropouts.output if number == len(self.layers) else self.dropouts.between
            x = locked_dropout(states.output, share * self.training)
        reads_out = depth is None and (futures or self.predictor is not None)
        features, vectors = self.read_out(outputs, x) if reads_out else (x, [])
        return Reading(embedded, outputs, found_cells, x, features, vectors, last, self)

    def read_out(self, layers: list[Tensor], last: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The next-word features and the future vectors, from the layers' outputs."""
        futures = [
            module(layers[future.layer - 1], self.dropouts.future)
            for module, future in zip(self.futures, self.config.futures, strict=True)
        ]
        if self.predictor is None:
            return last, futures
        return self.predictor(last, futures[0] if futures else None, self.dropouts.future), futures


def _listed(modules: Iterable[ModuleT]) -> Sequence[ModuleT]:
    """A ModuleList whose items keep their type."""
    return cast(Sequence[ModuleT], nn.ModuleList(modules))
