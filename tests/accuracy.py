"""Cases for the accuracy rule, and the assertion of it."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from prescient_fast.nn.parity import lstm_errors


def assert_accurate(errors):
    assert errors
    failed = {name: pair for name, pair in errors.items() if not pair.passed}
    assert not failed


def lstm_case(steps, batch, inputs, hidden, dtype=torch.float32, device="cpu", lengths=None, **options):
    """torch's LSTM, an input for it and a state. With `lengths` the input is packed."""
    stock = nn.LSTM(inputs, hidden, **options).to(device, dtype)
    x = torch.randn(steps, batch, inputs).to(device, dtype)
    if lengths is not None:
        x = pack_padded_sequence(x, lengths, enforce_sorted=list(lengths) == sorted(lengths, reverse=True))
    elif stock.batch_first:
        x = x.transpose(0, 1).contiguous()
    state = torch.randn(2, stock.num_layers * (1 + stock.bidirectional), batch, hidden).to(device, dtype)
    return stock, x, (state[0].tanh(), state[1].clone())


def assert_lstm_accurate(*sizes, **options):
    assert_accurate(lstm_errors(*lstm_case(*sizes, **options)))


def uneven(steps, batch):
    return [steps, *torch.randint(1, steps + 1, (batch - 1,)).tolist()][::-1]
