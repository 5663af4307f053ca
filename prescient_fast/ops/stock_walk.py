"""One direction of one layer, a step at a time. No shape here depends on where the resets are."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from prescient_fast.ops.precision import at_least_fp32
from prescient_fast.ops.stack import LayerWeights
from prescient_fast.ops.stock_dense import Pass, summed_bias

_ROWS_AT_ONCE = 512  # their sums stay in the cache, and the weights' gradient is not one long sum


def walk(
    batch_sizes: list[int],
    resets: Tensor | None,  # (rows,) bool
    x: Tensor,  # (rows, input), in the order of a PackedSequence
    h0: Tensor,
    c0: Tensor,
    weights: LayerWeights,
    reverse: bool,
    keep_cells: bool,
) -> Pass:
    masks: Sequence[Tensor | None] = [None] * len(batch_sizes)
    if resets is not None:
        masks = resets[:, None].split(batch_sizes)
    if reverse:  # it meets a reset on leaving the step
        masks = [None, *masks[:0:-1]]
    recurrent = weights.recurrent.to(x.dtype).T
    if len(batch_sizes) > 8:  # the copy repays itself
        recurrent = recurrent.contiguous()
    projection = None if weights.projection is None else weights.projection.to(x.dtype)
    h0, c0 = h0.to(x.dtype), c0.to(at_least_fp32(x.dtype))
    h, c = (part[: batch_sizes[-1 if reverse else 0]] for part in (h0, c0))
    outputs, cells, ended = [], [], []
    for sums, mask in zip(_input_sums(x, batch_sizes, weights, reverse), masks, strict=True):
        live, before = len(sums), len(h)
        if live < before:
            ended.append((h[live:], c[live:]))
            h, c = h[:live], c[:live]
        if mask is not None:
            h, c = h.masked_fill(mask, 0), c.masked_fill(mask, 0)
        if live > before:
            h, c = torch.cat([h, h0[before:live]]), torch.cat([c, c0[before:live]])
        i, f, g, o = torch.addmm(sums, h, recurrent).to(c.dtype).chunk(4, 1)
        c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
        h = (o.sigmoid() * c.tanh()).to(x.dtype)
        if projection is not None:
            h = F.linear(h, projection)
        outputs.append(h)
        if keep_cells:
            cells.append(c)
    if reverse:
        outputs, cells = outputs[::-1], cells[::-1]
    h, c = map(torch.cat, zip((h, c), *ended[::-1], strict=True))
    return Pass(torch.cat(outputs), torch.cat(cells) if keep_cells else None, h, c)


def _input_sums(x: Tensor, batch_sizes: list[int], weights: LayerWeights, reverse: bool) -> Iterator[Tensor]:
    """What the input adds to the gates, for each step in the order of the walk."""
    matrix, bias, way = weights.input.to(x.dtype), summed_bias(weights, x.dtype), -1 if reverse else 1
    steps = 1 + _ROWS_AT_ONCE // max(1, batch_sizes[0])
    groups = [batch_sizes[first : first + steps] for first in range(0, len(batch_sizes), steps)]
    for rows, sizes in zip(x.split(list(map(sum, groups)))[::way], groups[::way], strict=True):
        yield from F.linear(rows, matrix, bias).split(sizes)[::way]
