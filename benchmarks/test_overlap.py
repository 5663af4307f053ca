"""What running layers at once gains: against PyTorch, and against our own layers in turn on one stream."""

import pytest

from benchmarks.harness import ON_GPU, Contender, as_called, best, name
from benchmarks.test_layers import measure_lstm
from benchmarks.test_training import our_step, settings_and_tokens

pytestmark = pytest.mark.skipif(not ON_GPU, reason="needs a CUDA device")

# The last has too many programs for a wavefront, and its weights' gradients take a second stream.
STACKS = [(96, 64, 64, 2), (200, 32, 128, 4), (200, 32, 256, 2), (1000, 1, 512, 3), (70, 80, 1150, 2)]
EAGER, GRAPH = "ourselves in turn", "ourselves in turn, from a graph"
IN_TURN = [
    Contender(against, ours, graph=against == GRAPH) for against in (EAGER, GRAPH) for ours in (True, False)
]


def one_thing_at_a_time(monkeypatch):
    monkeypatch.setattr("prescient_fast.ops.lstm_route.routes", {})
    monkeypatch.setattr("prescient_fast.kernels.wavefront.rule._MARGIN", 0)
    for module in ("kernels.stack_backward", "ops.adam"):
        monkeypatch.setattr(f"prescient_fast.{module}._WORTH_A_STREAM", float("inf"))


@pytest.mark.parametrize("contender", IN_TURN + best() + as_called(), ids=str)
@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_overlapped_stacks(measure, monkeypatch, stack, contender):
    *shape, layers = stack
    if contender in IN_TURN and not contender.ours:
        one_thing_at_a_time(monkeypatch)
    converted = contender.ours or contender in IN_TURN
    measure_lstm(
        measure, f"{name(shape)}, {layers} layers", contender, shape, converted=converted, num_layers=layers
    )


@pytest.mark.parametrize("ours", [True, False])
def test_overlapped_training_step(measure, monkeypatch, ours):
    if not ours:
        one_thing_at_a_time(monkeypatch)
    measure(
        "poster preset, base",
        Contender(GRAPH, ours, "bf16", graph=True),
        our_step(*settings_and_tokens(), False),
    )
