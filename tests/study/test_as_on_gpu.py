"""What can be checked of the GPU's path without one."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.study.made_up import findings, train

aten = torch.ops.aten


class NoWaiting(TorchDispatchMode):
    """Refuses what would break a capture: reading a value on the host, or sending one from it."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.lift_fresh
        assert operation.overloadpacket not in waits
        return operation(*args, **(kwargs or {}))


def test_no_step_waits_for_the_device_and_warming_up_leaves_no_trace(
    data, finished, tmp_path, monkeypatch, no_report
):
    def as_if_captured(step, changed):
        before = [tensor.clone() for tensor in changed]
        step()
        with NoWaiting():
            step()
        for tensor, value in zip(changed, before, strict=True):
            tensor.copy_(value)
        return step

    monkeypatch.setattr("prescient_fast.training.loop.replayable", as_if_captured)
    assert train(data, tmp_path) == 0
    assert findings(tmp_path) == findings(finished)
