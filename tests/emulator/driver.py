"""Stands where Triton's CUDA driver does: it loads compiled kernels, and launches them on the core."""

import contextlib
import ctypes
import functools
import re
import subprocess
import tempfile
import threading
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import triton
from torch.utils._python_dispatch import _disable_current_modes
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from tests.emulator.arguments import Arguments
from tests.emulator.assembler import SHARED_START, assemble, parameter_names
from tests.emulator.core import KernelFault, library

_PARAMETER_BYTES = 128
_one_at_a_time = threading.Lock()
_active = []  # Triton keeps a kernel's launcher for good, so the launcher looks here for its GPU


class Launch(NamedTuple):
    name: str
    grid: tuple[int, int, int]
    registers: int
    spilled: int  # bytes of a thread's stack
    kernel: CompiledKernel
    stream: int  # 0 is the caller's


@contextlib.contextmanager
def driving(gpu):
    """Inside, Triton compiles for `gpu` and launches on it."""
    index = gpu.capability * 1000 + gpu.shared_memory // 1024  # Triton keeps its caches by device
    driver = SimpleNamespace(
        get_current_device=lambda: index,
        get_current_stream=lambda device=None: gpu.streams.current.handle,
        get_current_target=lambda: GPUTarget("cuda", gpu.capability, 32),
        launcher_cls=lambda source, metadata: _launch,
        utils=SimpleNamespace(
            load_binary=_load_binary, get_device_properties=lambda _: {"max_shared_mem": gpu.shared_memory}
        ),
    )
    _active.append(gpu)
    try:
        with (
            mock.patch.object(triton.runtime.driver, "_active", driver),
            mock.patch.object(CompiledKernel, "_init_handles", _init_handles),
        ):
            yield
    finally:
        _active.pop()


class _Loaded(CompiledKernel):
    def __del__(self):
        """There is nothing to unload, and by now perhaps no driver to ask."""


def _init_handles(kernel, original=CompiledKernel._init_handles):
    kernel.__class__ = _Loaded
    original(kernel)
    kernel.function.kernel = kernel


def _load_binary(name, cubin, shared, device):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    registers, spilled = (int(re.search(rf"{key}:(\d+)", usage)[1]) for key in ("REG", "STACK"))
    threads = min(1024, 65536 // registers // 32 * 32)
    return name, _Function(registers, spilled), registers, spilled // 4, threads


class _Function:
    def __init__(self, registers, spilled):
        self.registers, self.spilled, self.kernel = registers, spilled, None

    @functools.cached_property
    def program(self):
        """The core's copy of the kernel, and the buffers from which it reads its parameters."""
        ptx = self.kernel.asm["ptx"]
        buffers = {name: ctypes.create_string_buffer(_PARAMETER_BYTES) for name in parameter_names(ptx)}
        listing = assemble(ptx, {name: ctypes.addressof(buffer) for name, buffer in buffers.items()})
        return ctypes.c_void_p(library().load(listing.encode())), list(buffers.values())


def _launch(x, y, z, stream, function, packed, described, enter, leave, *values):
    kernel, metadata = function.kernel, function.kernel.metadata
    if not _active or _active[-1].capability != metadata.target.arch:
        raise KernelFault(f"{kernel.name} was compiled for sm_{metadata.target.arch}, which is not this GPU")
    if x * y * z == 0:
        return
    gpu = _active[-1]
    launch = Launch(kernel.name, (x, y, z), function.registers, function.spilled, kernel, stream)
    _check_fit(gpu, launch, metadata)
    layouts = getattr(metadata, "tensordesc_meta", None)
    with _disable_current_modes():  # a budget must not count what the emulator itself does with tensors
        arguments = Arguments(kernel.src.signature.values(), values, layouts)
    gpu.note(launch)
    if gpu.execute:
        storages, seed = arguments.storages(), gpu.seed + len(gpu.launches)
        spans = sorted({(storage.data_ptr(), storage.nbytes()) for storage in storages})
        gpu.streams.run(
            stream, functools.partial(_execute, function, launch, arguments.words, spans, seed), storages
        )


def _check_fit(gpu, launch, metadata):
    if metadata.num_ctas > 1 or metadata.global_scratch_size:
        raise KernelFault("clusters, and descriptors made on the device, are not emulated")
    by_registers = 65536 // (-(-launch.registers // 8) * 8 * 32 * metadata.num_warps)
    by_memory = (gpu.shared_memory + 1024) // (metadata.shared + 1024)
    resident = min(by_registers, by_memory, 64 // metadata.num_warps) * gpu.multiprocessors
    x, y, z = launch.grid
    if max(y, z) > 65535 or (metadata.launch_cooperative_grid and x * y * z > resident):
        raise KernelFault(f"{launch.name}: the grid {launch.grid} is too large")


def _execute(function, launch, words, spans, seed):
    (program, buffers), metadata, (x, y, z) = function.program, launch.kernel.metadata, launch.grid
    scratch = [bytes(8), bytes(8)]  # Triton adds two pointers of its own
    spans = spans + [(ctypes.addressof(buffer), _PARAMETER_BYTES) for buffer in buffers]
    resident = x * y * z if metadata.launch_cooperative_grid else 2  # without the flag, nothing is promised
    shape = [x, y, z, metadata.num_warps, SHARED_START + metadata.shared, launch.registers, resident, seed]
    shape += [len(spans), *(n for span in spans for n in span)]
    with _one_at_a_time:
        for buffer, word in zip(buffers, [*words, *scratch], strict=True):
            buffer.raw = word
        if fault := library().launch(program, (ctypes.c_uint64 * len(shape))(*shape)):
            raise KernelFault(f"{launch.name}: {fault.decode()}")
