"""A launch's arguments as the bytes that its kernel reads, and the memory that they let it touch."""

import bisect
import contextlib
import struct
import weakref
from unittest import mock

import torch

from tests.emulator.core import KernelFault

_FORMATS = {"i1": "?", "u1": "?", "i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I"}
_FORMATS |= {"i64": "q", "u64": "Q", "fp16": "e", "fp32": "f", "f32": "f", "fp64": "d"}
_LONGEST_TABLE = 2**14  # of addresses, in a tensor
_addressed = weakref.WeakSet()  # the storages whose address Python has asked for


@contextlib.contextmanager
def noting_addresses():
    """A launch may be given addresses in place of tensors. This is how their storages are found again."""

    def data_ptr(tensor):
        address = torch._C.TensorBase.data_ptr(tensor)
        _addressed.add(tensor.untyped_storage())
        return address

    with mock.patch.object(torch.Tensor, "data_ptr", data_ptr):
        yield


class Arguments:
    def __init__(self, kinds, values, descriptor_layouts):
        self.words, self._storages, self._addresses = [], [], set()
        self._layouts = list(descriptor_layouts or [])
        for kind, value in zip(kinds, values, strict=True):
            self._add(kind, value)

    def storages(self):
        """Each argument's, and those that an argument holds an address in."""
        found, addresses = list(self._storages), sorted(self._addresses)
        for storage in list(_addressed) if addresses else ():
            start, size = storage.data_ptr(), storage.nbytes()
            if bisect.bisect_left(addresses, start) < bisect.bisect_left(addresses, start + size):
                found.append(storage)
        return found

    def _add(self, kind, value):
        if isinstance(kind, tuple):
            if "tensordesc" in str(kind):
                raise KernelFault("Triton 3.6 cannot launch a descriptor inside a tuple")
            for pair in zip(kind, value, strict=True):
                self._add(*pair)
        elif kind.startswith("*"):
            self.words.append(struct.pack("Q", self._pointer(value)))
        elif kind.startswith("tensordesc"):
            base = self._pointer(value.base)
            sizes = [struct.pack("q", n) for n in (*value.shape, *value.strides)]
            if self._layouts:
                self.words += [_tensor_map(base, value, self._layouts.pop(0)), *sizes]
            else:
                self.words += [struct.pack("Q", base), *sizes, bytes(1), *sizes]
        elif kind != "constexpr":
            self.words.append(struct.pack(_FORMATS[kind], value))
            if kind in ("i64", "u64"):
                self._addresses.add(value)

    def _pointer(self, value):
        if not isinstance(value, torch.Tensor):
            address = value.data_ptr() if hasattr(value, "data_ptr") else value or 0
            self._addresses.add(address)
            return address
        self._storages.append(value.untyped_storage())
        if value.dtype in (torch.int64, torch.uint64) and value.numel() <= _LONGEST_TABLE:
            self._addresses.update(n for n in value.flatten().tolist() if n > 2**20)
        return value.data_ptr()


def _tensor_map(base, descriptor, layout):
    """See `TensorMap` in core/machine.h. The limits are cuTensorMapEncodeTiled's."""
    size, shape, box = layout["elem_size"], descriptor.shape, layout["block_size"]
    strides = [stride * size for stride in descriptor.strides]
    if base % 16 or any(stride % 16 for stride in strides[:-1]) or min(shape) < 1 or max(box) > 256:
        raise KernelFault(f"no tensor map can have shape {shape}, strides {strides} and box {box}")
    if descriptor.padding != "zero":
        raise KernelFault("NaN padding is not emulated")
    shape, strides, box = ([*axes[::-1], 1, 1, 1, 1][:5] for axes in (shape, strides, box))
    return struct.pack("Q5q5q5i2i", base, *shape, *strides, *box, size, 16 << layout["swizzle"])
