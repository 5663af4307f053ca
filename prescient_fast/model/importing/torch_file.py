"""The weights in a file from safetensors or `torch.save`, in its zip format or the one before torch 1.6.

`torch.load` cannot open a pickled model safely: with `weights_only` it refuses, and without it runs code.
"""

import math
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.model.importing.pickles import InertUnpickler, SavedTensor, named_tensors

MAGIC = 0x1950A86A20F9469CFC6C
DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "QInt8Storage": torch.int8,
    "QUInt8Storage": torch.uint8,
}


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    try:
        with file:
            start = file.read(10)
            if start[4:] == b'\0\0\0\0{"':  # the length of a JSON header, and its start
                return safetensors.torch.load_file(path)
            is_zip = start.startswith(b"PK")
            file.seek(0)
            root, data = _read_zip(file) if is_zip else _read_legacy(file, path.stat().st_size)
        return {name: _view(saved, data) for name, saved in named_tensors(root)}
    except UserError as error:
        raise UserError(f"cannot import {path}: {error}") from None
    except Exception as error:  # a damaged pickle can raise almost anything
        cause = str(error)[:200] or type(error).__name__
        raise UserError(f"{path} is damaged, or is not from torch.save or safetensors: {cause}") from error


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, bytearray]]:
    storages: dict[str, str] = {}
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in members:
            raise ValueError("it is TorchScript; save the model's state_dict() instead")
        if "data.pkl" not in members or any(member.compress_type for member in members.values()):
            raise ValueError("it is a zip archive; unpack it")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("it is big-endian")
        with archive.open(members["data.pkl"]) as pickled:
            root = InertUnpickler(pickled, storages).load()
        return root, {key: bytearray(archive.read(members[f"data/{key}"])) for key in storages}


def _read_legacy(file: IO[bytes], size: int) -> tuple[Any, dict[str, bytearray]]:
    """Five pickles, then each storage: its number of elements, and those."""
    storages: dict[str, str] = {}
    if MAGIC.to_bytes(10, "little") not in file.read(32):
        raise pickle.UnpicklingError("it does not begin as a checkpoint does")
    file.seek(0)
    _magic, _version, system, root, keys = (InertUnpickler(file, storages).load() for _ in range(5))
    if not system["little_endian"]:
        raise ValueError("it is big-endian")
    data = {}
    for key in keys:
        length = int.from_bytes(file.read(8), "little") * DTYPES[storages[key]].itemsize
        if file.tell() + length > size:
            raise EOFError("it is cut short")
        data[key] = bytearray(file.read(length))
    return root, data


def _view(saved: SavedTensor, data: dict[str, bytearray]) -> Tensor:
    if saved.storage.kind not in DTYPES:
        raise UserError("it has tensors of a type that cannot be imported, such as fp8: save them as fp32")
    raw, dtype = data[saved.storage.key], DTYPES[saved.storage.kind]
    numbers = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)
    if saved.shape and math.prod(saved.shape) > len(numbers):
        raise ValueError("a tensor is larger than its storage")
    shape, strides = (saved.shape, saved.strides) if raw else ((0,), (1,))
    return numbers.as_strided(shape, strides, saved.storage.offset + saved.offset)
