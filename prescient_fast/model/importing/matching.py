"""Finding the embedding, the layers and the output layer among a checkpoint's tensors, by their shapes."""

import re
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.importing.layers import LSTM_WEIGHT, Layer, find_layers

SPLIT_SOFTMAX_ABOVE = 75_000  # words, in awd-lstm-lm
TRAINING_STATE = re.compile(
    r"(?:^|\.)(?:(?:opt|optim|optimi[sz]er\w*|\w*scheduler\w*|criterion|param_groups)\."
    r"|state\.\d+\.(?!weight|bias)|(?:epoch|\w*step|\w*loss(?:es)?|\w*rng\w*)$)"
)
EMBEDDING_NAME = re.compile(r"emb|enc|wte|lookup", re.IGNORECASE)
DECODER_NAME = re.compile(r"dec|fc|linear|out|head|proj|dense|classif", re.IGNORECASE)


class Match(NamedTuple):
    config: ModelConfig
    weights: dict[str, Tensor]  # under our names, in fp32
    notes: list[str]


def match(tensors: dict[str, Tensor], key: str | None = None) -> Match:
    """`key` chooses among several models. No tensor but a training run's state is left out without a word."""
    _refuse_split_softmax(tensors)
    tensors = {name: tensor for name, tensor in tensors.items() if not TRAINING_STATE.search(name)}
    theirs = {name: tensor for name, tensor in tensors.items() if not key or name.startswith(f"{key}.")}
    if key and not theirs:
        raise UserError(f"it has nothing under --key {key}, only {_listed(list(tensors))}")
    matrices = {n: w for n, w in theirs.items() if w.dim() == 2 and not LSTM_WEIGHT.fullmatch(n)}
    _refuse_several(theirs, matrices)
    layers = find_layers(theirs, {matrix.shape[1] for matrix in matrices.values()})
    embeddings, decoders = _ends(theirs, matrices, layers)
    sources = {"embedding": embeddings[0]} | ({"decoder": decoders[0]} if decoders else {})
    notes = [] if decoders or len(embeddings) > 1 else [f"{embeddings[0]} is taken as the output layer too."]
    if bias := _output_bias(theirs, decoders or embeddings):
        sources["output_bias"] = bias
    for number, layer in enumerate(layers):
        sources |= {f"layers.{number}.{kind}_l0": name for kind, name in layer.sources.items()}
    used = [*sources.values(), *embeddings, *decoders, *filter(LSTM_WEIGHT.fullmatch, theirs)]
    notes += _account_for_the_rest(tensors, theirs, used)

    weights = {ours: _as_fp32(name, theirs[name]) for ours, name in sources.items()}
    weights.setdefault("output_bias", torch.zeros(len(weights["embedding"])))
    for number, layer in enumerate(layers):
        for kind in ("bias_ih", "bias_hh"):  # an LSTM with bias=False
            weights.setdefault(f"layers.{number}.{kind}_l0", torch.zeros(4 * layer.hidden))
    config = ModelConfig(layers[0].input, tuple(layer.hidden for layer in layers), tied=not decoders)
    return Match(config, weights, notes)


def _refuse_split_softmax(tensors: dict[str, Tensor]) -> None:
    is_awd = any(re.search(r"(?:^|\.)rnns\.\d+\.", name) for name in tensors)
    rows = [w.shape[:1] for name, w in tensors.items() if name.endswith("encoder.weight")]
    if (is_awd and max(rows, default=()) > (SPLIT_SOFTMAX_ABOVE,)) or any(
        "tail_vectors" in n for n in tensors
    ):
        raise UserError("it uses AWD-LSTM's split softmax (SplitCrossEntropyLoss), which is not supported")


def _refuse_several(theirs: dict[str, Tensor], matrices: dict[str, Tensor]) -> None:
    """A layer belongs to the innermost module that also holds a matrix, such as an embedding."""
    layers = filter(LSTM_WEIGHT.fullmatch, theirs)
    owners = {max((_common([name, other]) for other in matrices), key=len, default="") for name in layers}
    if len(owners) > 1:
        keys = _listed(sorted(owner[:-1] or "its top level" for owner in owners))
        raise UserError(f"it holds {len(owners)} models, under {keys}: choose one with --key")


def _ends(theirs: dict[str, Tensor], matrices: dict[str, Tensor], layers: list[Layer]) -> list[list[str]]:
    """The names of the embedding and of an untied output layer. A shared matrix has several."""
    first, last = layers[0].input, layers[-1].hidden
    words = max((len(w) for w in matrices.values() if w.shape[1] == first), default=None)
    if words is None:
        raise UserError(f"it has no embedding: no matrix is {first} wide, as the LSTM's input is")
    groups: list[list[str]] = []
    for name, matrix in matrices.items():
        if matrix.shape in ((words, first), (words, last)):
            same = next((group for group in groups if torch.equal(matrices[group[0]], matrix)), None)
            groups.append([name]) if same is None else same.append(name)
    if len(groups) == 1 and first == last:
        return [groups[0], []]
    if all(matrices[group[0]].shape[1] != last for group in groups):
        shapes = _listed([f"{name} {tuple(matrix.shape)}" for name, matrix in matrices.items()])
        raise UserError(f"it has no output layer of shape ({words}, {last}), only {shapes}")

    def decoder_signs(group: list[str]) -> tuple[bool, bool, int]:
        name = group[0].removeprefix(_common([group[0] for group in groups]))
        by_name = bool(DECODER_NAME.search(name)) - bool(EMBEDDING_NAME.search(name))
        return matrices[group[0]].shape[1] == last, _sibling_bias(group[0]) in theirs, by_name

    if len(groups) != 2 or decoder_signs(groups[0]) == decoder_signs(groups[1]):
        raise UserError(
            f"it is not clear which of {_listed([group[0] for group in groups])} is the embedding and which "
            "the output layer: keep two, and name them embedding.weight and decoder.weight"
        )
    return sorted(groups, key=decoder_signs)


def _output_bias(theirs: dict[str, Tensor], decoders: list[str]) -> str | None:
    shape = theirs[decoders[0]].shape[:1]
    others = (
        n for n, w in theirs.items() if "bias" in n and w.shape == shape and not LSTM_WEIGHT.fullmatch(n)
    )
    siblings = (name for name in map(_sibling_bias, decoders) if name in theirs)
    name = next(siblings, None) or next(others, None)
    if name and theirs[name].shape != shape:
        raise UserError(f"{name} has the wrong shape: {tuple(theirs[name].shape)}, not {tuple(shape)}")
    return name


def _sibling_bias(name: str) -> str | None:
    return name.removesuffix("weight") + "bias" if name.endswith("weight") else None


def _account_for_the_rest(
    tensors: dict[str, Tensor], theirs: dict[str, Tensor], used: list[str]
) -> list[str]:
    """Refuse what may be part of the model, and give a note on what lies beside it."""
    root, rest = _common(used), [name for name in tensors if name not in used]
    for name in rest:
        if name in theirs and (name.startswith(root) or re.search("weight|bias", name)):
            advice = (
                "" if name.startswith(root) else f": to import the model without it, pass --key {root[:-1]}"
            )
            raise UserError(f"it has {name}, which is no part of a one-way LSTM language model{advice}")
    return [f"Left out, from beside the model: {_listed(rest)}."] if rest else []


def _as_fp32(name: str, weight: Tensor) -> Tensor:
    if not weight.is_floating_point() or weight.itemsize < 2:
        kind = str(weight.dtype).removeprefix("torch.")
        raise UserError(f"{name} is {kind}: save the model's weights from before it was quantised")
    if not (weight := weight.to(torch.float32, copy=True)).isfinite().all():
        raise UserError(f"{name} is not finite")
    return weight.contiguous()


def _common(names: list[str]) -> str:
    """The module that holds all of `names`, with its dot."""
    modules = zip(*(name.split(".")[:-1] for name in names), strict=False)
    return "".join(f"{same[0]}." for same in takewhile(lambda parts: len(set(parts)) == 1, modules))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
