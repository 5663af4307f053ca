"""The drop-in LSTM. Whatever we cannot do better, mistakes included, goes to torch's own `forward`."""

import threading
from operator import attrgetter, is_
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from prescient_fast.gpu import on_gpu
from prescient_fast.nn.lstm_arguments import as_given, as_sequences, fit_together
from prescient_fast.nn.lstm_inference import infer
from prescient_fast.nn.routing import EXPORTED, MALFORMED, call_as_leaf, listeners, record, stock_twin
from prescient_fast.ops.autograd import needs_gradient
from prescient_fast.ops.backend import kernels_are_possible, recording_a_graph
from prescient_fast.ops.lstm import on_kernels, route_of
from prescient_fast.ops.precision import autocast_dtype
from prescient_fast.ops.stack import Sequences, Stack, StackResult, State, grouped
from prescient_fast.ops.stock import stock_stack, takes_packed


class States(NamedTuple):
    outputs: tuple[Any, ...]  # each layer's h, before dropout, shaped like the module's output
    cells: tuple[Any, ...]  # each layer's c, likewise
    last: State


# The calls of `states` that are under way, by thread and module. `forward` leaves its answer here.
_requests: dict[tuple[int, int], list[States]] = {}


class LSTM(nn.LSTM):
    """`torch.nn.LSTM` on fused kernels: the same arguments, parameters, state dict and results."""

    _as_torch = True  # whether torch's own `forward` computes the same
    _settings = attrgetter(*nn.LSTM.__constants__, "training")  # all that a call reads besides the weights

    def forward(self, input: Any, hx: Any = None, resets: Any = None) -> Any:
        """Where `resets` is set, that sequence's state is zero before that step."""
        as_torch = resets is None and self._as_torch
        if as_torch and not (_requests or listeners):  # a small call on a CPU would feel any more than this
            x = input.data if type(input) is PackedSequence else input
            plain = type(x) is Tensor and not kernels_are_possible(x)
            if plain and (
                x is input or not self._takes_packed(x, input.batch_sizes, torch.is_grad_enabled())
            ):
                return super().forward(input, hx)
        if isinstance(input, torch.fx.Proxy):
            return call_as_leaf(self, input, hx, **({} if resets is None else {"resets": resets}))
        record(self, input, hx, resets=resets)
        request = _requests.get((threading.get_ident(), id(self))) if _requests else None
        as_torch = as_torch and request is None
        if as_torch and recording_a_graph():
            return super().forward(input, hx)
        compiling = torch.compiler.is_compiling()
        if compiling or not self._weights_are_current():
            self._update_flat_weights()
        result = None if compiling else infer(self, input, hx, resets, request is not None)
        if result is False and as_torch:
            return super().forward(input, hx)
        if not result:
            if not fit_together(self, input, hx, wide_state=not self._as_torch):
                return self._refuse_arguments(input, hx, as_torch)
            sequences, state = as_sequences(input, hx, resets, self.batch_first)
            stack = self._layer_stack(sequences.x, state, request is not None)
            if (result := self._run_layers(sequences, state, stack, as_torch)) is None:
                return super().forward(input, hx)
        outputs, cells, last = as_given(result, input, self.batch_first)
        if request is not None:
            request.append(States(outputs, cells, last))
        return outputs[-1], last

    def states(self, input: Any, hx: Any = None, resets: Any = None) -> States:
        """Call the module, hooks and all, and return every layer's h and c at every step."""
        key, answers = (threading.get_ident(), id(self)), list[States]()
        _requests[key] = answers
        try:
            given = self(
                input, *([] if hx is None else [hx]), **({} if resets is None else {"resets": resets})
            )
        finally:
            _requests.pop(key, None)
        if len(answers) != 1:
            raise RuntimeError(f"`states` needs one pass of the LSTM, and this forward made {len(answers)}")
        if type(self).forward is not LSTM.forward:  # a subclass may return anything
            return answers[0]
        return States((*answers[0].outputs[:-1], given[0]), answers[0].cells, given[1])  # as hooks left them

    def explain(self, input: Any, hx: Any = None, resets: Any = None) -> str:
        """The path that this call would take, and the reason, as "path: reason"."""
        if recording_a_graph():
            return f"torch: {EXPORTED}"
        try:
            self._update_flat_weights()
        except RuntimeError:  # cuDNN cannot flatten a weight of the wrong shape
            return f"torch: {MALFORMED}"
        if not fit_together(self, input, hx, wide_state=not self._as_torch):
            return f"torch: {MALFORMED}"
        sequences, state = as_sequences(input, hx, resets, self.batch_first)
        path, reason, _ = route_of(sequences, state, self._layer_stack(sequences.x, state, False))
        return f"{path}: {reason}"

    def _weights_are_current(self) -> bool:
        """Quicker than torch's own test, but false wherever a weight is no plain parameter."""
        return all(map(is_, map(self._parameters.get, self._flat_weights_names), self._flat_weights))

    def _layer_stack(self, x: Tensor, state: State | None, every_layer: bool) -> Stack:
        directions, dtype = 1 + self.bidirectional, _compute_dtype(x)
        weights = grouped(self._flat_weights, self.num_layers * directions)
        return Stack(
            weights, directions, dtype, dtype, self.dropout if self.training else 0.0, 0.0, every_layer
        )

    def _run_layers(
        self, sequences: Sequences, state: State | None, stack: Stack, as_torch: bool
    ) -> StackResult | None:
        """None leaves the call to torch's own `forward`."""
        if not recording_a_graph() and (result := on_kernels(sequences, state, stack)):
            return result
        if as_torch:
            x, batch_sizes = sequences[:2]
            if batch_sizes is None or not self._takes_packed(
                x, batch_sizes, needs_gradient(x, *self._flat_weights)
            ):
                return None
        return stock_stack(sequences, state, stack)

    def _takes_packed(self, x: Tensor, batch_sizes: Tensor, gradients: bool) -> bool:
        return takes_packed(x, batch_sizes, self.hidden_size, self.proj_size > 0, gradients)

    def _refuse_arguments(self, input: Any, hx: Any, as_torch: bool) -> Any:
        """Raises torch's own error, or ours where torch has none."""
        ragged = isinstance(input, PackedSequence) and int(input.batch_sizes.sum()) != len(input.data)
        if not (ragged and input.data.is_cuda):  # cuDNN would read past the end
            result = super().forward(input, hx)
            if as_torch and not ragged:
                return result
        raise RuntimeError("a packed input's batch_sizes must sum to its rows" if ragged else MALFORMED)

    def __prepare_scriptable__(self) -> nn.Module:
        return stock_twin(self, LSTM, nn.LSTM)


def _compute_dtype(x: Tensor) -> torch.dtype:
    """Under autocast cuDNN's LSTM runs in fp16, even where bf16 was asked for, and so do we."""
    dtype = autocast_dtype(x)
    if dtype == torch.bfloat16 and on_gpu(x) and torch.is_autocast_enabled(x.device.type):
        return torch.float16 if torch.backends.cudnn.enabled else dtype
    return dtype
