"""The drop-in LSTM cell. A call is microseconds long, so its route is worked out once and then looked up."""

from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from prescient_fast import gpu
from prescient_fast.nn.routing import (
    EXPORTED,
    MALFORMED,
    arguments_agree,
    call_as_leaf,
    listeners,
    record,
    stock_twin,
    weight_shapes,
)
from prescient_fast.ops.autograd import needs_gradient
from prescient_fast.ops.backend import (
    device_obstacle,
    dtype_obstacle,
    recording_a_graph,
    requested_backend,
    transform_obstacle,
    use_kernel,
)
from prescient_fast.ops.first_use import can_check
from prescient_fast.ops.precision import autocast_dtype, tf32_in_linear
from prescient_fast.ops.stack import Call
from prescient_fast.ops.step import step_obstacle, step_reason
from prescient_fast.ops.step_layer import StepLayer, step_kernels

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_WEIGHTS = itemgetter(*_NAMES)
_TRAITS = attrgetter("__class__", "shape", "dtype", "device", "layout", "requires_grad")
_MOST_ROUTES = 4096
_NEW: Any = object()
_routes: dict[tuple[Any, ...], Callable[..., Any] | None] = {}  # None is torch's own forward


class LSTMCell(nn.LSTMCell):
    """`torch.nn.LSTMCell` as one fused launch: the same arguments, parameters, state dict and results."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        if isinstance(input, torch.fx.Proxy):
            return call_as_leaf(self, input, hx)
        if torch.compiler.is_compiling():
            return super().forward(input, hx)
        if listeners:
            record(self, input, hx)
        backend = requested_backend()
        try:  # quicker than `getattr`, which a parametrized or pruned weight needs
            weights = _WEIGHTS(self._parameters)
        except KeyError:
            weights = attrgetter(*_NAMES)(self)
        try:
            tensors = (input, None, None, *weights) if hx is None else (input, *hx, *weights)
            may_fuse = input.is_cuda or gpu.pretence is not None or backend == "triton"
            run = self._route(backend, input, hx, tensors) if may_fuse and not recording_a_graph() else None
            axes = input.ndim
            plain = run or (axes in (1, 2) and (hx is None or hx[0].ndim == hx[1].ndim == axes))
        except (AttributeError, TypeError, IndexError):  # not a cell's arguments, or of symbolic shapes
            plain = False
        if not plain:
            return super().forward(input, hx)
        if run:
            return run(*tensors)
        # torch's own operation. Going round the Python of its `forward` wins back what ours has cost.
        if hx is None:
            hx = (input.new_zeros((input.size(0), self.hidden_size) if axes == 2 else self.hidden_size),) * 2
        if axes == 2:
            return torch.lstm_cell(input, hx, *weights)
        h, c = torch.lstm_cell(input.unsqueeze(0), (hx[0].unsqueeze(0), hx[1].unsqueeze(0)), *weights)
        return h.squeeze(0), c.squeeze(0)

    def explain(self, input: Any, hx: Any = None) -> str:
        """The path that this call would take, as "path: reason"."""
        call = self._plan(input, hx, attrgetter(*_NAMES)(self))
        return f"torch: {call}" if isinstance(call, str) else f"step: {step_reason(call, input.device)}"

    def _route(self, backend: str, input: Tensor, hx: Any, tensors: tuple[Any, ...]) -> Any:
        key = (
            backend, gpu.pretence, self.input_size, self.hidden_size, type(hx), torch.is_grad_enabled(),
            torch._C._is_any_autocast_enabled() and autocast_dtype(input), tf32_in_linear(input),
            transform_obstacle(),
            *[None if tensor is None else (_TRAITS(tensor), tensor.is_neg()) for tensor in tensors],
        )  # fmt: skip
        if (run := _routes.get(key, _NEW)) is _NEW:
            run = self._new_route(input, hx, tensors[-4:])
            if len(_routes) >= _MOST_ROUTES:
                _routes.clear()
            if can_check(input.device):
                _routes[key] = run
        return run

    def _new_route(self, input: Tensor, hx: Any, weights: Sequence[Any]) -> Callable[..., Any] | None:
        call = self._plan(input, hx, weights)
        if isinstance(call, str):
            if call != MALFORMED:  # torch must refuse that, even where the kernels are forced
                use_kernel(call)
            return None
        kernels = step_kernels(*call[1:4], call.dtype, call.tf32, gpu.describe(input.device))
        layer = StepLayer(kernels.steady(), (*input.shape[:-1], call.hidden), call.dtype, with_output=False)
        return layer.differentiable if call.gradients else layer.forward

    def _plan(self, input: Any, hx: Any, weights: Sequence[Any]) -> Call | str:
        """The call for the Step kernel, or the reason to leave it to torch."""
        if recording_a_graph():
            return EXPORTED
        if not isinstance(input, Tensor) or input.dim() not in (1, 2) or input.shape[-1] != self.input_size:
            return MALFORMED
        biased = weights[2] is not None or weights[3] is not None
        shapes = weight_shapes(self.input_size, self.hidden_size, biased)
        weights, state = list(weights[: len(shapes)]), [(*input.shape[:-1], self.hidden_size)] * 2
        if not arguments_agree(input, weights, hx, shapes + state):
            return MALFORMED
        tensors, dtype, device = (input, *(hx or ()), *weights), autocast_dtype(input), input.device
        if any(tensor.layout != torch.strided for tensor in tensors):
            return MALFORMED
        sizes = (1, len(input) if input.dim() == 2 else 1, self.input_size, self.hidden_size, 1, 1)
        call = Call(*sizes, dtype, dtype == torch.float32 and tf32_in_linear(input), needs_gradient(*tensors))
        obstacle = device_obstacle(device) or dtype_obstacle(device, dtype) or transform_obstacle(*tensors)
        return obstacle or step_obstacle(call, device) or call

    def __prepare_scriptable__(self) -> nn.Module:
        return stock_twin(self, LSTMCell, nn.LSTMCell)
