import pytest
import torch

from prescient_fast.nn.parity import Errors
from prescient_fast.ops import adam_fused
from prescient_fast.ops.adam import AdamConstants, AdamSlot, AdamState, ClippedAdam, reference
from prescient_fast.ops.first_use import relative_error
from tests.emulator import counted, emulated_gpu

SHAPES, MODELS = [(1,), (37, 161), (7, 3)], [1, 0, 1]


def slots_for(weights):
    return [
        AdamSlot(w, AdamState(w * 0, w * 0, w.clone()), AdamConstants(0.01 * (n + 1), 1e-4, 0.7, 1e-3), model)
        for n, (w, model) in enumerate(zip(weights, MODELS, strict=True))
    ]


def assert_as_accurate_as_the_reference(device):
    """One model is clipped and the other is not. The gradients move, and are not contiguous."""
    start = [torch.randn(shape, device=device) for shape in SHAPES]
    steps = [[torch.randn(s[::-1], device=device).t() / 100 for s in SHAPES] for _ in range(3)]

    def run(dtype, fused):
        slots = slots_for([weight.to(dtype, copy=True) for weight in start])
        adam = ClippedAdam(slots, 0.25)
        for count, gradients in enumerate(steps, 1):
            scalars = torch.tensor([1 / (1 - 0.3**count), 1 / (1 - 0.999**count), 0.5], device=device)
            given = [gradient.to(dtype) for gradient in gradients], scalars.to(dtype)
            norms = adam.step(*given) if fused else reference(slots, *given, 0.25)
        assert norms[1] < 0.25 < norms[0]
        return [norms, *(tensor for slot in slots for tensor in (slot.weight, *slot.state))]

    runs = run(torch.float32, True), run(torch.float32, False), run(torch.float64, False)
    for ours, stock, exact in zip(*runs, strict=True):
        assert Errors(relative_error(ours, exact), relative_error(stock, exact)).passed


@pytest.mark.parametrize("addresses_at_once", [2, 256])
def test_the_kernels_are_as_accurate_as_the_reference(kernel_device, monkeypatch, addresses_at_once):
    monkeypatch.setattr(adam_fused, "_ADDRESSES_AT_ONCE", addresses_at_once)
    assert_as_accurate_as_the_reference(kernel_device)


def test_a_step_takes_three_launches_and_follows_a_replaced_weight():
    slots = slots_for([torch.zeros(shape) for shape in SHAPES])
    gradients, scalars = [torch.ones(shape) for shape in SHAPES], torch.ones(3)
    with emulated_gpu(90) as gpu:
        adam, old = ClippedAdam(slots, 1), slots[1].weight.detach()
        with counted(gpu) as count:
            adam.step(gradients, scalars)
        slots[1].weight.data, before, version = old.clone(), old.clone(), slots[0].weight._version
        adam.step(gradients, scalars)
    assert count.launches == 3
    assert torch.equal(old, before)
    assert (slots[1].weight < before).all()
    assert slots[0].weight._version > version


def test_a_nan_spoils_its_own_model_and_no_other(kernel_device):
    slots = slots_for([torch.ones(shape, device=kernel_device) for shape in SHAPES])
    gradients = [torch.ones_like(slot.weight) for slot in slots]
    gradients[0][0] = torch.nan
    ClippedAdam(slots, 1).step(gradients, torch.ones(3, device=kernel_device))
    assert [slot.weight.isnan().float().mean() for slot in slots] == MODELS


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"shape \(37, 161\), got \(1,\)"):
        ClippedAdam(slots_for([torch.ones(s) for s in SHAPES]), 1).step([torch.ones(1)] * 3, torch.ones(3))
