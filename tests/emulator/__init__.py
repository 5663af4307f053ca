"""Runs Triton and Gluon kernels on CPU tensors, as compiled for an NVIDIA GPU. See README.md."""

from tests.emulator.budget import Count, counted
from tests.emulator.core import KernelFault
from tests.emulator.device import EmulatedGpu, emulated_gpu

__all__ = ["Count", "EmulatedGpu", "KernelFault", "counted", "emulated_gpu"]
