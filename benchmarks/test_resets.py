"""`resets=` and `states` beside the loops that they replace. Shapes are steps × batch × units."""

import functools

import pytest
import torch
from torch import nn

import prescient_fast
from benchmarks.harness import BEST, DEVICE, ON_GPU, Contender, best, worst_error

STEPS = 128
SHAPES = [(8, 128), (8, 256), (256, 128), *[(256, 256)] * ON_GPU]
USUAL, CELLS, UNBROKEN = "a loop of one-step calls", "a loop of LSTMCell", "ourselves without resets"


def looped(lstm, x, resets, by_cell):
    """Every step's h and c, as people get them from torch."""
    h = c = x.new_zeros(x.shape[1:] if by_cell else x[:1].shape)
    keeps, hs, cs = [None] * len(x) if resets is None else (1 - resets)[..., None], [], []
    weights = lstm.all_weights[0]
    for row, keep in zip(x, keeps, strict=True):
        if keep is not None:
            h, c = keep * h, keep * c
        h, c = torch.lstm_cell(row, (h, c), *weights) if by_cell else lstm(row[None], (h, c))[1]
        hs.append(h)
        cs.append(c)
    return [torch.stack(parts).view_as(x) for parts in ([hs, cs] if resets is None else [hs])]


def work_of(against, ours, shape, dtype, cells, training):
    """The loops' mask holds floats, as in CleanRL and sb3-contrib, and so does ours."""
    torch.manual_seed(0)
    lstm = nn.LSTM(shape[1], shape[1]).bfloat16().to(DEVICE, dtype)  # values that every dtype holds
    x, *upstream = torch.randn(2 + cells, STEPS, *shape).bfloat16().to(DEVICE, dtype)
    resets = None if cells else (torch.rand(STEPS, shape[0]) < 0.02).to(DEVICE, dtype)
    if ours or against == UNBROKEN:
        prescient_fast.convert(lstm)

    def forward():
        if against == UNBROKEN and not ours:
            return [lstm(x)[0]]
        if not ours:
            return looped(lstm, x, resets, by_cell=against in (CELLS, BEST))
        return [part[0] for part in lstm.states(x)[:2]] if cells else [lstm(x, resets=resets)[0]]

    def train():
        results = forward()
        return [*results, *torch.autograd.grad(results, [x, *lstm.parameters()], upstream)]

    x.requires_grad_(training)
    return train if training else torch.no_grad()(forward)


@functools.lru_cache(1)
def exact(shape, cells, training):
    return [t.detach() for t in work_of(CELLS, False, shape, torch.float64, cells, training)()]


def measure_against(measure, contender, shape, cells=False, training=True):
    work = work_of(contender.against, contender.ours, shape, contender.dtype, cells, training)
    same_work = contender.ours or contender.against != UNBROKEN
    error = worst_error(work(), exact(shape, cells, training)) if same_work else None
    repeats = {} if ON_GPU else {"calls": 1, "rounds": 5 if shape[0] == 8 else 1}
    measure(f"{STEPS} × {shape[0]} × {shape[1]}", contender, work, error, **repeats)


def contenders(*baselines):
    eager = [Contender(against, ours) for against in baselines for ours in (True, False)]
    return pytest.mark.parametrize("contender", eager + best(padded=[False]), ids=str)


@contenders(USUAL, CELLS, UNBROKEN)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_resets(measure, shape, contender):
    """Forward and backward, with 2% of the steps reset."""
    measure_against(measure, contender, shape)


@contenders(USUAL, CELLS)
@pytest.mark.parametrize("shape", SHAPES if ON_GPU else SHAPES[:1], ids=str)
def test_cell_states_training(measure, shape, contender):
    measure_against(measure, contender, shape, cells=True)


@contenders(USUAL, CELLS)
@pytest.mark.parametrize("shape", SHAPES if ON_GPU else SHAPES[:1], ids=str)
def test_cell_states_inference(measure, shape, contender):
    measure_against(measure, contender, shape, cells=True, training=False)
