"""`prescient_fast.LSTMCell` beside torch's. Shapes are batch × units."""

import copy

import pytest
import torch
from torch import nn

from benchmarks.harness import DEVICE, ON_GPU, as_called, best, name, path_of, worst_error
from prescient_fast import convert

SHAPES = [(1, 128), (1, 512), (64, 512)] + [(1, 1150), (20, 650), (256, 256), (512, 1024)] * ON_GPU
STEPS = 20

contenders = pytest.mark.parametrize("contender", best() + as_called(), ids=str)


def measure_cell(measure, row, contender, shape, work_of):
    batch, hidden = shape
    if contender.padded and hidden % 8 == 0:
        pytest.skip("needs no padding")
    hidden += -hidden % 8 * contender.padded
    cell = nn.LSTMCell(hidden, hidden, device=DEVICE, dtype=contender.dtype)
    x = torch.randn(STEPS, batch, hidden).to(DEVICE, contender.dtype)
    exact = work_of(copy.deepcopy(cell).double(), x.double())()
    path = path_of(convert(cell), x[0]) if contender.ours else ""
    work = work_of(cell, x)
    measure(row, contender, work, worst_error(work(), exact), path=path)


@contenders
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@torch.no_grad()
def test_cell_inference(measure, shape, contender):
    def work_of(cell, x):
        first, state = x[0], (x[1], x[2])
        return lambda: cell(first, state)

    measure_cell(measure, name(shape), contender, shape, work_of)


@contenders
@pytest.mark.parametrize("shape", SHAPES if ON_GPU else SHAPES[:1], ids=str)
def test_cell_training(measure, shape, contender):
    """A decoder's loop, forward and backward."""

    def work_of(cell, x):
        def work():
            state, outputs = None, []
            for step in x.unbind():
                state = cell(step, state)
                outputs.append(state[0])
            return torch.autograd.grad(torch.stack(outputs), leaves, upstream)

        leaves, upstream = [x.requires_grad_(), *cell.parameters()], x.detach().flip(0)
        return work

    measure_cell(measure, f"{name(shape)}, {STEPS} steps", contender, shape, work_of)
