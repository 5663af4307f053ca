import pytest
import torch
import torch.nn.functional as F

from prescient_fast.nn.parity import Errors
from prescient_fast.ops import scoring_fused
from prescient_fast.ops.first_use import relative_error
from prescient_fast.ops.scoring import score_rows
from tests.emulator import counted, emulated_gpu
from tests.head_cases import DTYPES, case


def naive(x, weight, bias, target):
    logits = F.linear(x, weight, bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    entropy = torch.special.entr(logits.softmax(1)).sum(1)
    return logits.logsumexp(1), F.cross_entropy(logits, target, reduction="none"), logits.argmax(1), entropy


@pytest.mark.parametrize(
    "precision", ["fp32", "fp16", *(pytest.param(p, marks=pytest.mark.slow) for p in ("tf32", "bf16"))]
)
def test_the_kernels_meet_the_accuracy_rule(kernel_device, precision, set_matmul_precision, monkeypatch):
    set_matmul_precision("tf32" if precision == "tf32" else "ieee")
    monkeypatch.setattr(scoring_fused, "SMALLEST_CHUNK", 0)
    x, weight, bias, target = case(kernel_device, DTYPES[precision], rows=140, words=400)
    bias[:130] = -torch.inf
    weight[[260, 399]], bias[[260, 399]] = weight[250].clone(), bias[250].clone()  # ties go to the first
    target = target % 100 + 200
    target[3] = -100
    ours = score_rows(x, weight, bias, target, choice=True, entropy=True)
    stock, exact = naive(x, weight, bias, target), naive(x.double(), weight.double(), bias.double(), target)
    for field in (0, 1, 3):
        assert Errors(*(relative_error(run[field], exact[field]) for run in (ours, stock))).passed
    assert ours.loss[3] == 0
    assert torch.equal(ours.choice, stock[2] if precision == "tf32" else exact[2])


def test_a_vocabulary_of_more_tiles_than_are_read_at_once(kernel_device):
    x, weight, bias, target = case(kernel_device, torch.float16, rows=20, words=8300)
    bias[-50:] += 2
    ours = score_rows(x, weight, bias, target, choice=True, entropy=True)
    torch.testing.assert_close(tuple(ours), naive(x.float(), weight.float(), bias.float(), target))
    assert ours.choice.min() < 8192 < ours.choice.max()


def test_leading_dimensions_and_fields_not_asked_for():
    x, weight, _, target = case("cpu")
    scores = score_rows(x.view(7, 10, -1), weight, None, target.view(7, 10))
    torch.testing.assert_close(scores.loss, naive(x, weight, None, target)[1].view(7, 10))
    assert scores.choice.numel() == scores.entropy.numel() == score_rows(x, weight).loss.numel() == 0


def test_a_gpu_scores_in_three_launches():
    x, weight, bias, target = case("cpu", torch.float16)
    with emulated_gpu(90, execute=False) as gpu, counted(gpu) as count:
        score_rows(x, weight, bias, target, choice=True, entropy=True)
    assert count.launched == ["head_operands_kernel", "score_tiles_kernel", "score_rows_kernel"]
