"""Compiles launches for a GPU that is not there. Needs a process without TRITON_INTERPRET."""

import contextlib
import re
import subprocess
import tempfile
import types
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from prescient_fast.kernels.tiles import Gpu

GPUS = {
    "A100": Gpu(80, 108, 163 * 1024),
    "RTX 3090": Gpu(86, 82, 99 * 1024),
    "L4": Gpu(89, 58, 99 * 1024),
    "H100": Gpu(90, 132, 227 * 1024),
    "B200": Gpu(100, 148, 227 * 1024),
}


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    registers, spilled = (int(re.search(rf"{key}:(\d+)", usage)[1]) for key in ("REG", "STACK"))
    return {
        "kernel": kernel.name,
        "shared": kernel.metadata.shared,
        "registers": registers,
        "spilled": spilled,
    }


@contextlib.contextmanager
def compiling_for(gpu):
    """Inside, launches on CPU tensors compile and do not run. Yields the list of what they compiled."""
    compiled, run = [], triton.JITFunction.run

    def compile_only(self, *args, grid, warmup, **options):
        kernel = run(self, *args, grid=grid, warmup=True, **options)
        if kernel not in compiled:
            compiled.append(kernel)

    driver = types.SimpleNamespace(
        get_current_device=lambda: gpu.capability,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", gpu.capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    try:
        with mock.patch.object(triton.JITFunction, "run", compile_only):
            yield compiled
    finally:
        triton.runtime.driver.set_active(None)
