"""Runs the recurrence kernels' own source on CPU tensors, every program and warp role in its own thread.

Triton's interpreter runs programs one after another and knows no Gluon, so it cannot run a kernel that
waits. This can: it checks the indices, the bounds of every access and the order of signals and waits.
It does not model layouts, the PTX in `hopper/ptx.py` or the GPU's memory ordering.
"""

import contextlib
import functools
import importlib
import random
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

import torch

import prescient_fast

_here = threading.local()
_atomic = threading.Lock()
_failures = []


class Pointer:
    def __init__(self, memory, offsets):
        self.memory, self.offsets, self.shape = memory, offsets, offsets.shape

    def __add__(self, step):
        return Pointer(self.memory, self.offsets + step)

    def reach(self, mask):
        offsets, mask = torch.broadcast_tensors(self.offsets, torch.as_tensor(mask))
        assert ((offsets >= 0) & (offsets < len(self.memory)) | ~mask).all(), "out of bounds"
        return offsets, mask


def load(pointer, mask=True, other=0, **_):
    offsets, mask = pointer.reach(mask)
    return torch.where(mask, pointer.memory[offsets * mask], other)


def store(pointer, value, mask=True):
    offsets, mask = pointer.reach(mask)
    pointer.memory[offsets[mask]] = value.expand(mask.shape)[mask].to(pointer.memory.dtype)


def pause():
    """Lets other threads run, in an order that varies."""
    assert not _failures, "another thread failed"
    assert time.monotonic() < _here.deadline, "deadlock"
    time.sleep(random.uniform(0.1, 1) * threading.active_count() / 5000)  # polls must not crowd out work


def spin(done):
    while not done():
        pause()


def atomic_add(pointer, value, **_):
    pause()
    with _atomic:
        before = load(pointer)
        store(pointer, before + value)
    return before


def together(calls):
    def run(function, arguments, place):
        vars(_here).update(place)
        torch.set_grad_enabled(False)
        torch.set_num_threads(1)  # or each of hundreds of threads would start a team of its own
        try:
            function(*arguments)
        except BaseException as error:
            _failures.append(error)

    threads = [threading.Thread(target=run, args=call) for call in calls]
    before = torch.get_num_threads()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.set_num_threads(before)


class Kernel:
    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        return self.function(*arguments)

    def __getitem__(self, grid):
        def launch(*arguments, launch_cooperative_grid, **_):
            assert not launch_cooperative_grid or grid[0] * grid[1] <= Kernel.multiprocessors
            arguments = [Pointer(a.view(-1), torch.tensor(0)) if torch.is_tensor(a) else a for a in arguments]
            common = {"grid": grid, "deadline": time.monotonic() + 120}
            places = [{"program": (x, y), **common} for x in range(grid[0]) for y in range(grid[1])]
            _failures.clear()
            together([(self.function, arguments, place) for place in places])
            if _failures:
                raise _failures[0]

        return launch


class Shared:
    def __init__(self, data):
        self.data, self.shape = data, data.shape

    def index(self, i):
        return Shared(self.data[i])

    def permute(self, order):
        return Shared(self.data.permute(order))

    def load(self, layout):
        return self.data.clone()

    def store(self, value):
        self.data.copy_(value)


class Barrier:
    """An mbarrier: a phase ends once all have arrived and all expected bytes have landed."""

    def init(self, arrivals):
        self.arrivals, self.pending, self.bytes, self.phase = arrivals, arrivals, 0, 0

    def arrive(self, expected=0, count=1):
        with _atomic:
            self.pending, self.bytes = self.pending - count, self.bytes + expected
            assert self.pending >= 0
            if self.pending == 0 and self.bytes == 0:
                self.pending, self.phase = self.arrivals, self.phase + 1

    def wait(self, parity):
        spin(lambda: self.phase % 2 != parity)


def allocate(dtype, shape, layout):
    if layout is Barrier:
        return SimpleNamespace(index=[Barrier() for _ in range(shape[0])].__getitem__)
    return Shared(torch.full(shape, torch.nan, dtype=dtype))


def copy_block(source, corner, barrier, block):
    (row, column), (rows, columns) = map(int, corner), source.block
    part = source.tensor[row : row + rows, column : column + columns]
    block.data.zero_()[: len(part)] = part
    barrier.arrive(-block.data.nbytes, count=0)


def store_tagged(pointers, values, tag):
    store(pointers, values.view(torch.int32) & -2 | tag)


def sum_tagged(pointers, tag, stride):
    parts = pointers + torch.arange(8)[:, None] * stride
    spin(lambda: (load(parts) & 1 == tag).all())
    return (load(parts) & -2).view(torch.float32).sum(0)


def _constexpr(value):
    return type("constexpr", (int,), {"value": value})(value)


def _assembly(code, constraints, arguments, *_):
    return {"tanh.approx.f32 $0, $1;": torch.tanh}[code](*arguments)


def _fake_triton():
    """Module name -> stand-in."""
    layouts = ["Blocked", "Slice", "DotOperand", "NVMMADistributed", "NVMMAShared", "SwizzledShared"]
    language = SimpleNamespace(
        **{f"{name}Layout": lambda *_: None for name in layouts},
        **{name: getattr(torch, name) for name in ("float32", "int32", "int64", "exp", "reshape", "permute")},
        **dict.fromkeys(["tensor", "tuple", "shared_memory_descriptor"]),  # annotations
        constexpr=_constexpr,
        program_id=lambda axis: _here.program[axis],
        num_programs=lambda axis: _here.grid[axis],
        arange=lambda start, end, layout=None: torch.arange(start, end),
        range=lambda *bounds, num_stages: range(*bounds),
        static_range=range,
        zeros=lambda shape, dtype, layout=None: torch.zeros(shape, dtype=dtype),
        where=lambda test, a, b: torch.where(torch.as_tensor(test), a, b),
        minimum=lambda *pair: torch.minimum(*map(torch.as_tensor, pair)),
        maximum=lambda *pair: torch.maximum(*map(torch.as_tensor, pair)),
        split=lambda x: x.unbind(-1),
        trans=torch.t,
        dot=lambda a, b, total, input_precision: total + a.float() @ b.float(),
        load=load,
        store=store,
        atomic_add=atomic_add,
        inline_asm_elementwise=_assembly,
        debug_barrier=lambda: None,
        barrier=lambda: None,
        convert_layout=lambda x, *_: x,
        allocate_shared_memory=allocate,
        warp_specialize=lambda roles, *_: together([(*role, dict(vars(_here))) for role in roles]),
    )
    hopper = SimpleNamespace(
        mbarrier=SimpleNamespace(
            MBarrierLayout=lambda: Barrier,
            init=Barrier.init,
            wait=Barrier.wait,
            arrive=Barrier.arrive,
            expect=Barrier.arrive,
        ),
        tma=SimpleNamespace(async_copy_global_to_shared=copy_block, tensor_descriptor=None),
        warpgroup_mma=lambda a, b, total, is_async: total + a.float() @ b.data.float(),
        warpgroup_mma_wait=lambda _, totals: totals[0],
        TensorDescriptor=SimpleNamespace(
            from_tensor=lambda t, block, layout: SimpleNamespace(
                tensor=t, block=block, layout=layout, dtype=t.dtype
            )
        ),
    )
    ptx = SimpleNamespace(
        prefetch=lambda pointers: pointers.reach(True),
        wait=lambda flag, count: spin(lambda: load(flag) >= count),
        store_tagged=store_tagged,
        sum_tagged=sum_tagged,
    )

    def jit(function=None, **_):
        return Kernel(function) if function else Kernel

    gluon = SimpleNamespace(jit=jit, constexpr_function=lambda function: function, language=language)
    return {
        "triton": SimpleNamespace(jit=jit, language=language, cdiv=lambda a, b: -(-a // b)),
        "triton.language": language,
        "triton.experimental": SimpleNamespace(gluon=gluon),
        "triton.experimental.gluon": gluon,
        "triton.experimental.gluon.language.nvidia.hopper": hopper,
        "triton.experimental.gluon.nvidia.hopper": hopper,
        "prescient_fast.kernels.hopper.ptx": ptx,
    }


@contextlib.contextmanager
def _kernel_modules(replacements):
    """Hides the loaded kernel modules behind `replacements`."""

    def take():
        names = [
            name for name in sys.modules if name.startswith("prescient_fast.kernels") or name in replacements
        ]
        return {name: sys.modules.pop(name) for name in names}

    real = take()
    sys.modules.update(replacements)
    try:
        with mock.patch.object(prescient_fast, "kernels", None, create=True):
            yield
    finally:
        take()
        sys.modules.update(real)


@functools.cache
def _simulated_modules():
    with _kernel_modules(_fake_triton()):
        for name in ("recurrence", "hopper"):
            importlib.import_module(f"prescient_fast.kernels.{name}")
        return {
            name: module for name, module in sys.modules.items() if name.startswith("prescient_fast.kernels")
        }


@contextlib.contextmanager
def simulating(gpu):
    """Inside, our LSTM plans for `gpu` and runs its kernels here, on CPU tensors."""
    modules, Kernel.multiprocessors = _simulated_modules(), gpu.multiprocessors
    with (
        _kernel_modules(modules),
        mock.patch.object(modules["prescient_fast.kernels.tiles"], "describe", lambda device: gpu),
        mock.patch(
            "prescient_fast.ops.backend.INTERPRETED_DTYPES", (torch.float32, torch.float16, torch.bfloat16)
        ),
        mock.patch.dict("os.environ", PRESCIENT_BACKEND="triton", TRITON_INTERPRET="1"),
    ):
        yield
