"""One AWD-LSTM training step in plain PyTorch, from the defaults to as tuned as it gets.

It has less to do than ours: SGD in place of Adam and a running average, and a linear future module.
"""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.harness import DEVICE
from prescient_fast.gpu import aligned


def per_sequence_dropout(x, share):
    return x * F.dropout(x.new_ones(x.shape[1:]), share)


def losses(raw, embedding, bias, targets, future, future_targets):
    def cross_entropy(x, words):
        return F.cross_entropy(F.linear(x, embedding, bias).flatten(0, 1).float(), words.flatten())

    dropped = per_sequence_dropout(raw, 0.4)
    loss = cross_entropy(dropped, targets)
    if future is not None:
        loss = loss + 0.1 * cross_entropy(future, future_targets)
    return loss + 2 * dropped.float().square().mean() + raw.diff(dim=0).float().square().mean()


def stock_step(contender, sizes, words, tokens, with_future):
    """`sizes` runs from the embedding to the last layer, and `tokens` is (steps + 2, batch)."""
    if contender.padded:
        sizes, words = [aligned(size) for size in sizes], aligned(words, 128)
    layers = nn.ModuleList(map(nn.LSTM, sizes, sizes[1:])).to(DEVICE)
    embedding = nn.Parameter(torch.empty(words, sizes[0], device=DEVICE).uniform_(-0.1, 0.1))
    bias = nn.Parameter(torch.zeros(words, device=DEVICE))
    module = nn.Linear(sizes[-2], sizes[0], device=DEVICE)
    parameters = [embedding, bias, *layers.parameters(), *(module.parameters() if with_future else ())]
    optimiser = torch.optim.SGD(parameters, lr=1.0, weight_decay=1.2e-6, fused=contender.compiled or None)
    dtype = contender.dtype if contender.compiled else torch.float32
    states = [[torch.zeros(1, tokens.shape[1], size, device=DEVICE, dtype=dtype)] * 2 for size in sizes[1:]]
    head = torch.compile(losses, dynamic=False) if contender.compiled else losses

    def step():
        optimiser.zero_grad()
        with torch.autocast(DEVICE.type, torch.float16, contender.precision == "fp16", cache_enabled=False):
            kept = F.dropout(bias.new_ones(words, 1), 0.1)[tokens[:-2]]
            x = (F.embedding(tokens[:-2], embedding) * kept).to(dtype)
            for layer, state in zip(layers, states, strict=True):
                below = per_sequence_dropout(x, 0.2)
                weights = [
                    layer.weight_ih_l0,
                    F.dropout(layer.weight_hh_l0, 0.5),
                    layer.bias_ih_l0,
                    layer.bias_hh_l0,
                ]
                x = torch.lstm(below, state, weights, True, 1, 0.0, True, False, False)[0]
            loss = head(x, embedding, bias, tokens[1:-1], module(below) if with_future else None, tokens[2:])
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 0.25)
        optimiser.step()

    return step
