import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from prescient_fast.model.future import FutureModule
from prescient_fast.study.probes import batched
from prescient_fast.study.probes.batched import Task, run_probes

TARGETS = [("word", 1), ("word", 2), ("bag", 3)]


def made_up(widths):
    torch.manual_seed(0)
    states = {f"s{at}": torch.randn(11, width) for at, width in enumerate(widths)}
    probes = {}
    for source, x in states.items():
        scale = torch.rand(x.shape[1]) + 0.5
        for kind, distance in TARGETS:
            probes[Task(source, kind, distance)] = probe = FutureModule(
                x.shape[1], 6, 4 + (kind == "bag"), None
            )
            probe.scale.copy_(scale)
    return probes, states


def by_task(probes, states, dropout=0.0):
    groups = run_probes(probes, states, dropout)
    return {
        task: x for _, tasks, vectors in groups for task, x in zip(tasks, vectors.flatten(0, 1), strict=True)
    }


@pytest.mark.parametrize("room", [1, 2 * 2 * 6 * 11, 10**6])
def test_a_batch_gives_each_probes_own_vectors_and_gradients(room, monkeypatch):
    monkeypatch.setattr(batched, "most_at_once", lambda _: room)
    probes, states = made_up([7, 8, 7, 7, 1])
    del probes[Task("s2", "word", 2)]  # as in a repeat
    found = by_task(probes, states)
    assert found.keys() == probes.keys()
    for task, probe in probes.items():
        alone, weights = probe(states[task.source]), list(probe.parameters())
        ours, theirs = (
            torch.autograd.grad(x.sin().sum(), weights, retain_graph=True) for x in (found[task], alone)
        )
        torch.testing.assert_close([found[task], *ours], [alone, *theirs])


def test_a_probes_dropout_does_not_depend_on_the_probes_beside_it():
    probes, states = made_up([7, 8, 7])
    task = Task("s1", "bag", 3)
    torch.manual_seed(1)
    together = by_task(probes, states, 0.5)[task]
    torch.manual_seed(1)
    torch.testing.assert_close(together, by_task({task: probes[task]}, states, 0.5)[task])
    assert not torch.allclose(together, probes[task](states["s1"]))


def test_more_probes_of_one_shape_take_no_more_products():
    class Products(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += "mm" in operation.__name__
            return operation(*args, **(kwargs or {}))

    for sources in (2, 14):
        with Products() as products:
            sum(vectors.sum() for *_, vectors in run_probes(*made_up([7] * sources))).backward()
        assert products.count == 2 * 5  # for each kind, two forward and three backward
