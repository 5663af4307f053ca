"""The head's kernels as a GPU would choose them: budgets, other GPUs, first use and the interpreter."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from prescient_fast import FutureWords, explain, linear_cross_entropy, prescient_loss
from prescient_fast.nn.parity import loss_errors
from prescient_fast.ops import first_use, head_fused, head_launches, head_route
from prescient_fast.ops.memory import peak_bytes
from tests.accuracy import assert_accurate
from tests.emulator import counted, emulated_gpu
from tests.head_cases import DTYPES, case, stock

pytest.importorskip("triton")

POSTER = 5600, 400, 33278


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(head_route, "FEWEST_LOGITS", 0)


def blank(dtype, rows, width, words):
    shapes = (rows, width), (words, width), (words,)
    return *(torch.empty(s, dtype=dtype, requires_grad=True) for s in shapes), torch.zeros(rows).long()


@pytest.mark.parametrize("precision", DTYPES)
def test_the_budget_of_one_chunk(precision, set_matmul_precision):
    set_matmul_precision("tf32" if precision == "tf32" else "ieee")
    x, weight, bias, target = blank(DTYPES[precision], 2048, 13, 8200)
    with emulated_gpu(90, execute=False) as gpu, counted(gpu) as count:
        linear_cross_entropy(x, weight, target, linear_bias=bias).backward()
    assert count.launched.count("head_exponentials_kernel") == 1
    assert count.launches <= 12
    assert count.calls <= 45
    assert not any(launch.spilled for launch in gpu.launches)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["B200", "RTX 5090"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_kernels_compile_and_fit_on_blackwell(name, dtype):
    x, weight, bias, target = blank(dtype, 2048, 16, 8200)
    with emulated_gpu(name, execute=False) as gpu:
        linear_cross_entropy(x, weight, target, linear_bias=bias).backward()
    assert bool(gpu.launches) == (name == "B200" or dtype == torch.bfloat16)


def test_the_posters_head_is_one_chunk_and_three_products():
    x, weight, bias, target = blank(torch.float32, *POSTER)
    with emulated_gpu(90, execute=False) as gpu, counted(gpu) as count:
        with torch.autocast("cpu", torch.bfloat16):
            loss = prescient_loss(x, weight, target, linear_bias=bias)
        loss.total.backward()
    assert (count.launched.count("head_exponentials_kernel"), count.launched.count("mm")) == (1, 2)
    assert count.launches <= 10


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("size", [POSTER, (60_000, 144, 5000), (4096, 800, 50_000)], ids=str)
@pytest.mark.slow
def test_memory_beyond_the_gradients_stays_under_512_mb(size, precision, set_matmul_precision):
    set_matmul_precision("tf32" if precision == "tf32" else "ieee")
    *leaves, target = blank(DTYPES[precision], *size)

    def work():
        torch.autograd.grad(linear_cross_entropy(*leaves[:2], target, linear_bias=leaves[2]), leaves)

    with emulated_gpu(90, execute=False):
        assert peak_bytes(work, target.device) - sum(leaf.nbytes for leaf in leaves) < 512 * 2**20


def test_more_terms_cost_no_more_launches():
    x, weight, bias, target = blank(torch.bfloat16, 1024, 13, 8200)
    counts = []
    with emulated_gpu(90, execute=False) as gpu:
        for terms in (1, 4):
            futures = [FutureWords(x, target, bias)] * terms
            with counted(gpu) as count:
                prescient_loss(x, weight, target, linear_bias=bias, futures=futures)
            counts.append(count.launches)
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("capability", "precision"),
    [
        (86, "bf16"),
        pytest.param(80, "fp32", marks=pytest.mark.slow),
        *(pytest.param(c, p, marks=pytest.mark.slow) for c in (80, 89, 90) for p in ("bf16", "fp16", "tf32")),
    ],
)
def test_other_gpus_and_many_tiles(capability, precision, any_size, set_matmul_precision):
    set_matmul_precision("tf32" if precision == "tf32" else "ieee")
    x, weight, bias, target = case("cpu", DTYPES[precision], rows=140, width=141, words=600)
    bias[target[-1]] = -50
    with emulated_gpu(capability, seed=1) as gpu:
        assert_accurate(loss_errors(x, weight, target, linear_bias=bias))
    assert gpu.launches


def test_a_vocabulary_of_more_tiles_than_are_read_at_once(any_size):
    x, weight, bias, target = case("cpu", torch.bfloat16, rows=20, words=8300)
    bias[-1] = 60
    with emulated_gpu(90) as gpu:
        assert_accurate(loss_errors(x, weight, target, linear_bias=bias))
    assert gpu.launches


@pytest.mark.parametrize(
    ("gpu", "dtype", "path"),
    [
        ("H100", torch.float32, "fused head: fp32"),
        ("RTX 4090", torch.bfloat16, "fused head: torch.bfloat16"),
        ("RTX 4090", torch.float32, "torch, in chunks: without TF32"),
        ("H100", torch.float64, "torch, in chunks: no kernel takes"),
        ("T4", torch.float16, "torch, in chunks: the kernels need"),
    ],
)
def test_explain_names_the_path(gpu, dtype, path):
    x, weight, _, target = blank(dtype, 2048, 13, 8200)
    with emulated_gpu(gpu, execute=False):
        assert explain(linear_cross_entropy, x, weight, target).startswith(path)


def test_fp16_accumulation_leaves_fp16_gradients_to_the_chunked_path(any_size):
    x, weight, bias, target = case("cpu", torch.float16)
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    try:
        with emulated_gpu(90) as gpu:
            assert_accurate(loss_errors(x, weight, target, linear_bias=bias))
    finally:
        torch.backends.cuda.matmul.allow_fp16_accumulation = False
    assert not gpu.launches


@pytest.mark.parametrize("rows_at_once", [128, 256])
def test_a_checkpoint_that_keeps_the_products(any_size, set_matmul_precision, monkeypatch, rows_at_once):
    set_matmul_precision("tf32")
    monkeypatch.setattr(head_launches, "rows_in_a_chunk", lambda *_: rows_at_once)
    *leaves, target = case("cpu", rows=140)
    leaves = [leaf.requires_grad_() for leaf in leaves]
    keeping = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.dtype])

    def loss(x, weight, bias):
        return linear_cross_entropy(x, weight, target, linear_bias=bias)

    with emulated_gpu(90):
        losses = loss(*leaves), checkpoint(loss, *leaves, use_reentrant=False, context_fn=keeping)
        torch.testing.assert_close(*(torch.autograd.grad(one, leaves) for one in losses), rtol=0, atol=0)


def test_a_head_that_disagrees_on_first_use_gives_way(any_size, monkeypatch):
    monkeypatch.setattr(first_use, "verdicts", {})
    monkeypatch.setattr(first_use, "_warned", set())
    monkeypatch.setattr(head_fused, "_TOTALS", lambda grid, *arguments: arguments[4].zero_())
    x, weight, bias, target = case("cpu")
    with emulated_gpu(90) as gpu, torch.no_grad(), pytest.warns(UserWarning, match="head kernel disagrees"):
        loss = linear_cross_entropy(x, weight, target, linear_bias=bias)
    assert not gpu.launches
    torch.testing.assert_close(loss, stock(x, weight, target, bias))


def test_the_interpreter_runs_the_head_and_adam():
    environment = os.environ | {"TRITON_INTERPRET": "1", "PRESCIENT_BACKEND": "triton"}
    subprocess.run([sys.executable, "-m", "tests.ops.interpreted"], env=environment, check=True)
