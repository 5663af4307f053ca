"""The drop-in LSTM."""

from torch import nn

from prescient_fast.ops.lstm import LayerWeights


class LSTM(nn.LSTM):
    pass


def layer_weights(lstm: nn.LSTM, layer: int = 0, reverse: bool = False) -> LayerWeights:
    suffix = f"_l{layer}_reverse" if reverse else f"_l{layer}"
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh") if lstm.bias else ("weight_ih", "weight_hh")
    return LayerWeights(*(getattr(lstm, name + suffix) for name in names))
