"""Safetensors files with a checksum, so that damage which keeps a file's size is noticed."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from prescient_fast.errors import DamagedFile
from prescient_fast.files import atomic_file

KEY = "prescient-fast"  # one key holds all, since safetensors writes several in a random order


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] = {}) -> None:
    # Copied, because cuDNN keeps a layer's weights in one buffer and safetensors refuses shared memory.
    copies = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    header = json.dumps({"crc32": _checksum(copies, metadata), "metadata": dict(metadata)})
    with atomic_file(path) as draft:
        draft.write_bytes(safetensors.torch.save(copies, {KEY: header}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, on the CPU, and the metadata. A file that has no checksum is taken as it is."""
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        if KEY not in metadata:
            return tensors, metadata
        header = json.loads(metadata[KEY])
        if header["crc32"] != _checksum(tensors, header["metadata"]):
            raise ValueError("its checksum does not match")
        return tensors, header["metadata"]
    except (OSError, SafetensorError, ValueError, LookupError, TypeError) as error:
        raise DamagedFile(f"{path} is missing or damaged: {error}") from error


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    crc = zlib.crc32(json.dumps(dict(metadata)).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
