"""A checkpoint's LSTM layers, known by the names that `nn.LSTM` and `nn.LSTMCell` give their weights."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import chain, pairwise, permutations
from typing import NamedTuple

from torch import Tensor

from prescient_fast.errors import UserError

# DropConnect wraps a layer as `module`, and keeps the real weight as `_raw`, beside what it last left of it.
LSTM_WEIGHT = re.compile(
    r"(?P<module>(?:.*?\.)??)(?:module\.)?(?P<kind>(?:weight|bias)_[ih]h)(?:_l(?P<layer>\d+))?(?P<raw>_raw)?"
)
UNSUPPORTED = {
    r"_l\d+_reverse$": "is bidirectional, and so sees the words that it should predict",
    r"weight_hr_l\d+$": "has projections (proj_size), which are not supported",
    r"_packed_params|_all_weight_values": "is quantised (save the model from before that)",
    r"_[ih]h(_l\d+)?(_orig|_g|\.original\d*)$": "is pruned or reparametrised (save it without that)",
}
MOST_UNNUMBERED = 5  # modules whose every order is tried


class Layer(NamedTuple):
    sources: dict[str, str]  # from "weight_ih" and the like to the checkpoint's names
    input: int
    hidden: int


def find_layers(tensors: dict[str, Tensor], widths: Collection[int]) -> list[Layer]:
    """The layers from first to last. `widths` are those that an embedding or an output layer could have."""
    for pattern, cause in UNSUPPORTED.items():
        if name := next(filter(re.compile(pattern).search, tensors), None):
            raise UserError(f"it {cause}: it has {name}")
    modules: dict[str, dict[int, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for found in sorted(
        filter(None, map(LSTM_WEIGHT.fullmatch, tensors)), key=lambda found: bool(found["raw"])
    ):
        sources = modules[found["module"]][int(found["layer"] or 0)]
        if (other := sources.get(found["kind"])) and (not found["raw"] or other.endswith("_raw")):
            raise UserError(f"{other} and {found[0]} are the same weight of one layer: keep one")
        sources[found["kind"]] = found[0]
    if not modules:
        raise UserError("it has no LSTM: no tensor has a name such as weight_hh_l0")
    stacks = {
        module: [
            _layer(tensors, layers[index], f"layer {index} of {module[:-1]}") for index in range(len(layers))
        ]
        for module, layers in modules.items()
    }
    layers = [layer for module in _in_order(stacks, widths) for layer in stacks[module]]
    for below, above in pairwise(layers):
        if below.hidden != above.input:
            raise UserError(
                f"{above.sources['weight_ih']} reads {above.input} units, but is given {below.hidden}"
            )
    return layers


def _layer(tensors: dict[str, Tensor], sources: dict[str, str], title: str) -> Layer:
    biases = ("bias_ih", "bias_hh") if sources.keys() & {"bias_ih", "bias_hh"} else ()
    for kind in ("weight_ih", "weight_hh", *biases):
        if kind not in sources:
            raise UserError(f"{kind} is missing from {title}")
        if tensors[sources[kind]].dim() != (1 if kind in biases else 2):
            raise UserError(f"{sources[kind]} has the wrong shape")
    gates, hidden = tensors[sources["weight_hh"]].shape
    if gates != 4 * hidden:
        raise UserError("it is a GRU or a plain RNN, not an LSTM")
    for name in sources.values():
        if len(tensors[name]) != gates:
            raise UserError(f"{name} has the wrong shape")
    return Layer(sources, tensors[sources["weight_ih"]].shape[1], hidden)


def _in_order(stacks: dict[str, list[Layer]], widths: Collection[int]) -> list[str]:
    """By their numbers, as in `rnns.0` or `lstm1`, or else in the only order that their shapes allow."""
    if len({re.sub(r"_?\d+", "", module) for module in stacks}) == 1:
        return sorted(stacks, key=lambda module: [int(number) for number in re.findall(r"\d+", module)])

    def fits(order: tuple[str, ...]) -> bool:
        layers = list(chain.from_iterable(map(stacks.__getitem__, order)))
        is_chain = all(below.hidden == above.input for below, above in pairwise(layers))
        return is_chain and layers[0].input in widths and layers[-1].hidden in widths

    orders = list(filter(fits, permutations(stacks))) if len(stacks) <= MOST_UNNUMBERED else []
    if len(orders) != 1:
        names = ", ".join(module[:-1] for module in stacks)
        raise UserError(f"the order of {names} is not clear: number them, as in lstm1 and lstm2")
    return list(orders[0])
