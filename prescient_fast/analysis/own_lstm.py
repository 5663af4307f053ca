"""States by token from a user's own LSTM, with any of torch's options."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from prescient_fast.analysis.gates import GATES, gates, previous_outputs
from prescient_fast.analysis.state_files import Arrays
from prescient_fast.analysis.tables import Columns
from prescient_fast.nn.lstm import LSTM
from prescient_fast.ops.extract import Spans, gather_rows
from prescient_fast.ops.stack import State


def lstm_states(
    module: nn.LSTM,
    input: Tensor | PackedSequence,
    initial: State | None,
    names: Collection[str],
    dtype: torch.dtype,
) -> tuple[Columns, Arrays]:
    """The states `names`. As in the LSTM's output, a row holds the forward direction and then the reverse."""
    lstm = _with_states(module)
    found = lstm.states(input, initial)
    x, lengths = _time_major(lstm, input)
    outputs, cells = ([_time_major(lstm, each)[0] for each in kind] for kind in (found.outputs, found.cells))
    first = torch.zeros_like(found.last[0]) if initial is None else initial[0]
    first = first.reshape(lstm.num_layers, -1, x.shape[1], first.shape[-1])
    spans, arrays = Spans.end_to_end(lengths), {}
    for layer, (below, output) in enumerate(zip([x, *outputs], outputs, strict=False)):
        kinds = [name[0] for name in names if name[1:] == str(layer + 1)]
        states = {"h": output, "c": cells[layer]}
        if set(kinds) & set(GATES):
            states |= _gates(lstm, layer, below, output, first[layer], lengths)
        for kind in kinds:
            rows = x.new_empty(int(lengths.sum()), states[kind].shape[2], dtype=dtype)
            gather_rows(states[kind], spans, rows)
            arrays[f"{kind}{layer + 1}"] = rows.cpu().numpy()
    sequence, step = (torch.arange(len(x)) < lengths[:, None]).nonzero().add(1).T.numpy()
    return {"sentence_id": sequence, "token_id": step}, arrays


def _with_states(module: nn.LSTM) -> LSTM:
    """A stock LSTM stays as it is: a twin of our class shares its parameters and its hooks."""
    if isinstance(module, LSTM):
        return module
    own: Any = type(module)
    twin: LSTM = object.__new__(LSTM if own is nn.LSTM else type(own.__name__, (own, LSTM), {}))
    vars(twin).update(
        {name: list(value) if type(value) is list else value for name, value in vars(module).items()}
    )
    vars(twin).pop("forward", None)  # a wrapper's, which is bound to the original
    return twin


def _time_major(lstm: nn.LSTM, sequences: Tensor | PackedSequence) -> tuple[Tensor, Tensor]:
    if isinstance(sequences, PackedSequence):
        return pad_packed_sequence(sequences)
    x = (
        sequences[:, None]
        if sequences.dim() == 2
        else sequences.transpose(0, 1)
        if lstm.batch_first
        else sequences
    )
    return x, torch.full(x.shape[1:2], len(x))


def _gates(
    lstm: LSTM, layer: int, x: Tensor, output: Tensor, first: Tensor, lengths: Tensor
) -> dict[str, Tensor]:
    halves = output.chunk(len(first), 2)
    found = gates(lstm, x, previous_outputs(halves[0], first[0]), f"_l{layer}")
    if not lstm.bidirectional:
        return found
    previous = halves[1].roll(-1, 0)
    previous[lengths - 1, torch.arange(len(lengths))] = first[1].to(
        output.dtype
    )  # it starts at each one's end
    reverse = gates(lstm, x, previous, f"_l{layer}_reverse")
    return {kind: torch.cat([found[kind], reverse[kind]], 2) for kind in GATES}
