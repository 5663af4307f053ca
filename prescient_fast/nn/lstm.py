"""The drop-in LSTM. Whatever we cannot do better, mistakes included, goes to torch's own `forward`."""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from prescient_fast.gpu import on_gpu
from prescient_fast.nn.resets import checked_resets
from prescient_fast.nn.routing import call_as_leaf, stock_twin
from prescient_fast.ops.precision import autocast_dtype
from prescient_fast.ops.reference import LayerWeights as OldLayerWeights
from prescient_fast.ops.stack import LayerWeights, Sequences, Stack, StackResult, State
from prescient_fast.ops.stock import stock_stack


class States(NamedTuple):
    outputs: tuple[Any, ...]  # each layer's h, before dropout, shaped like the module's output
    cells: tuple[Any, ...]  # each layer's c, likewise
    last: State


class _Requests(threading.local):
    def __init__(self) -> None:
        self.open: dict[int, list[Any]] = {}


_requests = _Requests()


class LSTM(nn.LSTM):
    """`torch.nn.LSTM` on fused kernels: the same arguments, parameters, state dict and results."""

    def forward(self, input: Any, hx: Any = None, *, resets: Any = None) -> Any:
        """Where `resets` is set, that sequence's state is zero before that step."""
        if isinstance(input, torch.fx.Proxy):
            return call_as_leaf(self, input, hx)
        request = _requests.open.get(id(self))
        if resets is None and request is None and type(self)._run is LSTM._run:
            return super().forward(input, hx)
        self._update_flat_weights()
        packed = isinstance(input, PackedSequence)
        resets = None if resets is None else checked_resets(resets, input, self.batch_first)
        unbatched = not packed and input.dim() == 2
        if packed:
            sequences = Sequences(input.data, input.batch_sizes, input.sorted_indices, resets)
        elif unbatched:
            sequences, hx = Sequences(input[:, None], resets=resets), hx and (hx[0][:, None], hx[1][:, None])
        else:
            sequences = Sequences(input.transpose(0, 1) if self.batch_first else input, resets=resets)
        outputs, cells, last = self._run(sequences, hx, self._stack(sequences.x, hx, request is not None))

        def shaped(y: Tensor) -> Any:
            if packed:
                return PackedSequence(y, *input[1:])
            return y[:, 0] if unbatched else y.transpose(0, 1) if self.batch_first else y

        if request is not None:
            request[:] = tuple(map(shaped, outputs)), tuple(map(shaped, cells))
        return shaped(outputs[-1]), (last[0][:, 0], last[1][:, 0]) if unbatched else last

    def states(self, input: Any, hx: Any = None, *, resets: Any = None) -> States:
        """Call the module, hooks and all, and return every layer's h and c at every step."""
        request = _requests.open[id(self)] = []
        try:
            output, last = self(input, hx) if resets is None else self(input, hx, resets=resets)
        finally:
            del _requests.open[id(self)]
        return States((*request[0][:-1], output), request[1], last)

    def _run(self, sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
        return stock_stack(sequences, state, stack)

    def _stack(self, x: Tensor, state: State | None, every_layer: bool) -> Stack:
        flat: list[Any] = self._flat_weights
        count = len(flat) // (self.num_layers * (1 + self.bidirectional))
        groups = [flat[first : first + count] for first in range(0, len(flat), count)]
        weights = [
            LayerWeights(*w) if self.bias else LayerWeights(w[0], w[1], None, None, *w[2:]) for w in groups
        ]
        dtype, dropout = _compute_dtype(x), self.dropout if self.training else 0.0
        return Stack(weights, 1 + self.bidirectional, dtype, dtype, dropout, 0.0, every_layer)

    def __prepare_scriptable__(self) -> nn.Module:
        return stock_twin(self, LSTM, nn.LSTM)


def layer_weights(lstm: nn.LSTM, layer: int = 0, reverse: bool = False) -> OldLayerWeights:
    suffix = f"_l{layer}_reverse" if reverse else f"_l{layer}"
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh") if lstm.bias else ("weight_ih", "weight_hh")
    return OldLayerWeights(*(getattr(lstm, name + suffix) for name in names))


def _compute_dtype(x: Tensor) -> torch.dtype:
    """Under autocast cuDNN's LSTM runs in fp16, even where bf16 was asked for, and so do we."""
    dtype = autocast_dtype(x)
    if dtype == torch.bfloat16 and on_gpu(x) and torch.is_autocast_enabled(x.device.type):
        return torch.float16 if torch.backends.cudnn.enabled else dtype
    return dtype
