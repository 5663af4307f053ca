import math

import pytest
import torch
import torch.nn.functional as F

from prescient_fast.ops import scoring_tiles


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shift", [0, -200, 200])
def test_tiles_add_up_whatever_the_size_of_the_logits(monkeypatch, dtype, shift):
    for name, size in {"TILE": 28, "TILE_ROWS": 7, "FEWEST_FOR_TILES": 0}.items():
        monkeypatch.setattr(scoring_tiles, name, size)
    torch.manual_seed(0)
    x, weight = torch.randn(30, 5) * torch.logspace(-1, 2, 30)[:, None], torch.randn(23, 5)
    bias = torch.randn(23).index_fill(0, torch.arange(9), -math.inf) + shift
    x[0], bias[[12, 13, 21]] = 0, shift + 5.0  # a tie, within a tile and across tiles
    normalisers, choices, entropies = scoring_tiles.scores_by_torch(
        *(tensor.to(dtype) for tensor in (x, weight, bias)), choice=True, entropy=True
    )
    logits = F.linear(x.double(), weight.double(), bias.double())
    torch.testing.assert_close(normalisers.double(), logits.logsumexp(1), atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(
        entropies.double(), torch.special.entr(logits.softmax(1)).sum(1), atol=5e-5, rtol=0
    )
    assert torch.equal(choices, logits.argmax(1))
