"""Run by a test, in a process of its own: Triton's interpreter is chosen when Triton is imported."""

import pytest
import torch

from prescient_fast import linear_cross_entropy
from prescient_fast.nn.parity import loss_errors
from tests.accuracy import assert_accurate
from tests.head_cases import case
from tests.ops.test_adam import assert_as_accurate_as_the_reference

if __name__ == "__main__":
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.float16):
        x, weight, bias, target = case("cpu", dtype, rows=20, words=40)
        assert_accurate(loss_errors(x, weight, target, linear_bias=bias))
    assert_as_accurate_as_the_reference(torch.device("cpu"))
    with pytest.raises(IndexError, match="Target 40 is out of bounds"):
        linear_cross_entropy(x, weight, target.fill_(40))
