"""The drop-in LSTM. Whatever the kernels cannot do, mistakes included, goes to torch's own `forward`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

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
from prescient_fast.ops.backend import (
    device_obstacle,
    recording_a_graph,
    requested_backend,
    transform_obstacle,
)
from prescient_fast.ops.lstm import LayerWeights, Shape, State, kernel_obstacle
from prescient_fast.ops.lstm_fused import fused_layer
from prescient_fast.ops.packing import Packing
from prescient_fast.ops.precision import autocast_dtype


class LSTM(nn.LSTM):
    """`torch.nn.LSTM` on fused kernels: the same arguments, parameters, state dict and results."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        if isinstance(input, torch.fx.Proxy):
            return call_as_leaf(self, input, hx)
        route = self.route(input, hx)
        if not runs_on_kernels(route):
            return super().forward(input, hx)
        if isinstance(input, PackedSequence):
            packing = Packing.of(input.batch_sizes, input.data.device)
            hx = hx and self.permute_hidden(hx, input.sorted_indices)
            y, state = self._run_layers(input.data, hx, route, packing)
            return PackedSequence(y, *input[1:]), self.permute_hidden(state, input.unsorted_indices)
        if input.dim() == 2:
            y, (h, c) = self._run_layers(input, hx and (hx[0][:, None], hx[1][:, None]), route, None)
            return y, (h[:, 0], c[:, 0])
        x = input.transpose(0, 1) if self.batch_first else input
        y, state = self._run_layers(x.flatten(0, 1), hx, route, None)
        y = y.unflatten(0, x.shape[:2])
        return y.transpose(0, 1) if self.batch_first else y, state

    def route(self, input: Any, hx: Any = None) -> Route:
        packed = isinstance(input, PackedSequence)
        x = input.data if packed else input
        if recording_a_graph():
            return EXPORTED
        if not isinstance(x, Tensor) or x.dim() not in ((2,) if packed else (2, 3)):
            return MALFORMED
        if obstacle := device_obstacle(x.device):
            return Route(obstacle)
        if self.proj_size:
            return Route("no kernel has projections")
        if packed:
            steps, batch = len(input.batch_sizes), int(input.batch_sizes[0])
        elif x.dim() == 2:
            steps, batch = x.shape[0], 1
        else:
            steps, batch = x.shape[int(self.batch_first)], x.shape[1 - self.batch_first]
        shape, dtype = Shape(steps, batch, self.hidden_size, packed), _compute_dtype(x)
        obstacle = kernel_obstacle(x.device, dtype, shape)
        if obstacle and requested_backend() != "triton":  # torch will check the arguments itself
            return Route(obstacle)

        self._update_flat_weights()
        batched = [batch] if packed or x.dim() == 3 else []
        state_shape = (self.num_layers * (1 + self.bidirectional), *batched, self.hidden_size)
        whole = x.shape[-1] == self.input_size and (not packed or int(input.batch_sizes.sum()) == len(x))
        if not (whole and arguments_agree(x, hx, state_shape, self._flat_weights, self._weight_shapes())):
            return MALFORMED
        if packed and x.is_cuda and torch.cuda.is_current_stream_capturing():
            return Route("a CUDA graph cannot capture the copy of a packed batch's lengths")
        return Route(obstacle or transform_obstacle(x, *(hx or ()), *self._flat_weights), shape, dtype)

    def _weight_shapes(self) -> list[tuple[int, ...]]:
        directions = 1 + self.bidirectional
        inputs = [self.input_size] * directions
        inputs += [directions * self.hidden_size] * directions * (self.num_layers - 1)
        return [shape for size in inputs for shape in weight_shapes(size, self.hidden_size, self.bias)]

    def _run_layers(self, x: Tensor, hx: Any, route: Route, packing: Packing | None) -> tuple[Tensor, State]:
        steps, batch, hidden, _ = route.shape
        directions, per_layer = 1 + self.bidirectional, 4 if self.bias else 2
        weights: list[Any] = self._flat_weights

        def mirrored(rows: Tensor) -> Tensor:
            """Each sequence backwards, so that one kernel serves both directions."""
            return (
                rows[packing.mirrored] if packing else rows.unflatten(0, (steps, batch)).flip(0).flatten(0, 1)
            )

        x, states = x.to(route.dtype), []
        initial = hx or x.new_zeros(2, self.num_layers * directions, batch, hidden)
        h0, c0 = initial[0].to(x.dtype), initial[1].to(x.dtype)
        for layer in range(self.num_layers):
            outputs = []
            for reverse in range(directions):
                n = layer * directions + reverse
                own = LayerWeights(*weights[n * per_layer : (n + 1) * per_layer])
                y, state = fused_layer(mirrored(x) if reverse else x, (h0[n], c0[n]), own, packing)
                outputs.append(mirrored(y) if reverse else y)
                states.append(state)
            x = torch.cat(outputs, 1) if self.bidirectional else outputs[0]
            if layer < self.num_layers - 1:
                x = F.dropout(x, self.dropout, self.training)
        return x, (torch.stack([h for h, _ in states]), torch.stack([c for _, c in states]))

    def __prepare_scriptable__(self) -> nn.Module:
        return stock_twin(self, LSTM, nn.LSTM)


def layer_weights(lstm: nn.LSTM, layer: int = 0, reverse: bool = False) -> LayerWeights:
    suffix = f"_l{layer}_reverse" if reverse else f"_l{layer}"
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh") if lstm.bias else ("weight_ih", "weight_hh")
    return LayerWeights(*(getattr(lstm, name + suffix) for name in names))


def _compute_dtype(x: Tensor) -> torch.dtype:
    """Under autocast cuDNN's LSTM runs in fp16, even where bf16 was asked for, and so do we."""
    if (
        x.is_cuda
        and torch.backends.cudnn.enabled
        and x.dtype != torch.float64
        and torch.is_autocast_enabled()
    ):
        return torch.float16
    return autocast_dtype(x)
