"""The small case that a recurrence kernel must get right before its first use."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from prescient_fast.ops import reference
from prescient_fast.ops.lstm_fused import draw_masks, fused_stack
from prescient_fast.ops.precision import matmul_allows_tf32
from prescient_fast.ops.stack import Call, LayerWeights, Sequences, Stack, StackResult

if TYPE_CHECKING:
    from prescient_fast.kernels.tile_rule import Plan

_STEPS = 3  # Relay's buffers take turns, so the third step is the first to reuse one
_CHUNK = 2  # of a wavefront, which then hands over twice


def check_layers(
    call: Call, plan: "Plan", device: torch.device, backward: bool, generator: torch.Generator
) -> tuple[list[tuple[Tensor, Tensor]], float]:
    """A few steps, compiled as for `call`, beside the reference: their results, or else their gradients."""

    def drawn(*shape: int, size: float = 1.0, dtype: torch.dtype = call.dtype) -> Tensor:
        return torch.empty(shape, device=device, dtype=dtype).uniform_(-size, size, generator=generator)

    hidden, directions = call.hidden, call.directions
    plan = plan._replace(
        forward=plan.forward._replace(chunk=_CHUNK),
        backward=plan.backward and plan.backward._replace(chunk=_CHUNK),
    )
    batch = min(call.batch, max(chosen.tile.rows for chosen in plan[:2] if chosen))
    sequences = Sequences(drawn(_STEPS, batch, call.inputs))
    if call.packed:
        sizes = torch.tensor([batch] * (_STEPS - 1) + [(batch + 1) // 2])
        order = torch.arange(batch, device=device).flip(0) if call.reordered else None
        sequences = Sequences(drawn(int(sizes.sum()), call.inputs), sizes, order)
    if call.resets:
        sequences = sequences._replace(resets=drawn(_STEPS, batch) > 0.6)
    state_dtype = torch.float32 if call.wide_state else call.dtype
    state: Any = tuple(drawn(call.layers * directions, batch, hidden, dtype=state_dtype) for _ in range(2))
    weights = [
        LayerWeights(*(drawn(4 * hidden, n, size=n**-0.5) for n in (inputs, hidden)), *drawn(2, 4 * hidden))
        for inputs in [call.inputs] + [directions * hidden] * (call.layers - 1)
        for _ in range(directions)
    ]
    stack = Stack(weights, directions, call.dtype, state_dtype, 0.25 * call.dropout, 0.0, call.every_layer)
    masks = draw_masks(sequences.x, stack, generator)
    leaves = [
        t.requires_grad_(backward)
        for t in (sequences.x, *state, *(w for ws in weights for w in ws if w is not None))
    ]

    def flat(result: StackResult) -> list[Tensor]:
        return [*result.outputs, *result.cells, *result.last]

    ours, expected = (
        flat(fused_stack(sequences, state, stack, plan, masks)),
        flat(reference.lstm_stack(sequences, state, stack, masks)),
    )
    if backward:
        seeds = [drawn(*result.shape, dtype=result.dtype) for result in ours]
        ours, expected = (list(torch.autograd.grad(results, leaves, seeds)) for results in (ours, expected))
    exact = call.dtype == torch.float32 and not call.tf32 and not matmul_allows_tf32()
    tolerance = 1e-4 if exact else 5e-2 if call.dtype == torch.bfloat16 else 1e-2
    return list(zip(ours, expected, strict=True)), tolerance
