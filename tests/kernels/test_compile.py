"""Every kernel compiles for each GPU that we claim, fits its shared memory and spills little."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from tests.kernels.absent_gpu import GPUS

MOST_SPILLED_BYTES = 256


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(
    "which", ["some", pytest.param("all", marks=[pytest.mark.slow, pytest.mark.timeout(3600)])]
)
def test_kernels_compile_and_fit(gpu, which):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.compile_kernels", gpu, which]
    run = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-3000:]
    kernels = [json.loads(line) for line in run.stdout.splitlines()]
    assert {k["kernel"] for k in kernels} >= {
        "forward_kernel",
        "backward_kernel",
        "exp_logits_kernel",
        "adam_kernel",
    }
    assert [k for k in kernels if k["shared"] > GPUS[gpu].shared_memory] == []
    assert [k for k in kernels if k["spilled"] > MOST_SPILLED_BYTES] == []
