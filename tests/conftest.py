import contextlib
import os
import tempfile

import pytest
import torch
from hypothesis import HealthCheck, settings

from prescient_fast.tapes.player import player_of

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.accuracy")

_cache = tempfile.TemporaryDirectory()
os.environ["PRESCIENT_CACHE"] = _cache.name
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_tapes():
    """An earlier test's tape would go round whatever this one patches."""
    player_of.cache_clear()


@pytest.fixture
def set_matmul_precision():
    """Call it with "tf32" or "ieee". `monkeypatch` cannot restore this setting."""
    yield lambda precision: setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
    torch.backends.cuda.matmul.fp32_precision = "none"


@pytest.fixture
def unwritten_memory_is_nan():
    """Fills what `torch.empty` returns, so that an element which no kernel wrote fails the test."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def kernel_device(request, monkeypatch, unwritten_memory_is_nan):
    """Forces the kernels, so that a fallback is an error: on the GPU if there is one, else emulated."""
    pytest.importorskip("triton")
    if request.param == "cpu" and torch.cuda.is_available():
        pytest.skip("the kernels run on the GPU instead")
    from tests.emulator import emulated_gpu

    monkeypatch.setenv("PRESCIENT_BACKEND", "triton")
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with emulated_gpu(90) if request.param == "cpu" else contextlib.nullcontext():
        yield torch.device(request.param)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))
