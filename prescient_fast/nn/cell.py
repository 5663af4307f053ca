"""The drop-in LSTM cell: one step of the layer's kernel."""

from typing import Any

import torch
from torch import Tensor, nn

from prescient_fast.nn.routing import (
    EXPORTED,
    MALFORMED,
    Route,
    arguments_agree,
    call_as_leaf,
    runs_on_kernels,
    stock_twin,
    weight_shapes,
)
from prescient_fast.ops.backend import recording_a_graph, requested_backend, transform_obstacle
from prescient_fast.ops.lstm import LayerWeights, Shape, kernel_obstacle
from prescient_fast.ops.lstm_fused import fused_layer
from prescient_fast.ops.precision import autocast_dtype

_ONE_STEP = Route("one step does not repay preparing the weights")


class LSTMCell(nn.LSTMCell):
    """`torch.nn.LSTMCell`, as one fused step where `PRESCIENT_BACKEND=triton` asks for it."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        if isinstance(input, torch.fx.Proxy):
            return call_as_leaf(self, input, hx)
        route = self.route(input, hx)
        if not runs_on_kernels(route):
            return super().forward(input, hx)
        x = input.to(route.dtype).reshape(-1, self.input_size)
        h, c = hx or x.new_zeros(2, len(x), self.hidden_size)
        h, c = (part.to(route.dtype).reshape(len(x), -1) for part in (h, c))
        _, (h, c) = fused_layer(x, (h, c), self._weights())
        return (h, c) if input.dim() == 2 else (h[0], c[0])

    def route(self, input: Any, hx: Any = None) -> Route:
        if requested_backend() != "triton":  # first, since a cell's call is only microseconds long
            return _ONE_STEP
        if recording_a_graph():
            return EXPORTED
        if not isinstance(input, Tensor) or input.dim() not in (1, 2) or input.shape[-1] != self.input_size:
            return MALFORMED
        weights = [weight for weight in self._weights() if weight is not None]
        shapes = weight_shapes(self.input_size, self.hidden_size, self.bias)
        if not arguments_agree(input, hx, (*input.shape[:-1], self.hidden_size), weights, shapes):
            return MALFORMED
        shape, dtype = (
            Shape(1, len(input) if input.dim() == 2 else 1, self.hidden_size),
            autocast_dtype(input),
        )
        obstacle = kernel_obstacle(input.device, dtype, shape) or transform_obstacle(
            input, *(hx or ()), *weights
        )
        return Route(obstacle, shape, dtype)

    def _weights(self) -> LayerWeights:
        return LayerWeights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)

    def __prepare_scriptable__(self) -> nn.Module:
        return stock_twin(self, LSTMCell, nn.LSTMCell)
