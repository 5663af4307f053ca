"""Builds the C++ that executes PTX, once for each version of its sources, and loads it."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from filelock import FileLock

_SOURCES = Path(__file__).parent
_FLAGS = "-std=c++20 -O2 -ftree-vectorize -march=native -ffp-contract=off -fno-strict-aliasing -shared -fPIC"


class KernelFault(RuntimeError):
    """What would be a CUDA error or a hang on a GPU, or PTX that is not emulated."""


@functools.cache
def library():
    """Skips the calling test where there is no compiler."""
    if shutil.which("g++") is None:
        raise unittest.SkipTest("the emulator needs g++")
    text = b"".join(source.read_bytes() for source in sorted(_SOURCES.glob("*.[ch]*")))
    name = f"ptx-emulator-{os.getuid()}-{hashlib.sha256(text).hexdigest()[:16]}"
    built = Path(tempfile.gettempdir(), f"{name}.so")
    with FileLock(built.with_suffix(".lock")):
        if not built.exists():
            partial = built.with_suffix(".partial")
            subprocess.run(["g++", *_FLAGS.split(), _SOURCES / "machine.cpp", "-o", partial], check=True)
            partial.replace(built)
    core = ctypes.CDLL(str(built))
    core.load.restype, core.launch.restype = ctypes.c_void_p, ctypes.c_char_p
    return core
