"""Finished stages and checkpoints on disk, one safetensors file each."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.files import FORMAT, atomic_file


class Saved(NamedTuple):
    facts: Any  # whatever JSON can hold
    tensors: Mapping[str, Tensor] = {}


@dataclass(frozen=True)
class Store:
    folder: Path
    writes: bool = True  # every process reads, and one writes

    def once(self, name: str, compute: Callable[[], Saved]) -> Saved:
        """What `compute` gave in an earlier attempt at this run, or else gives now."""
        if (saved := self.read(name)) is None:
            saved = compute()
            self.write(name, saved)
            if self.writes:
                self._path(checkpoint_of(name)).unlink(missing_ok=True)
        return saved

    def read(self, name: str) -> Saved | None:
        path = self._path(name)
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                header, names = file.metadata(), file.keys()
                saved = Saved(json.loads(header["facts"]), {name: file.get_tensor(name) for name in names})
                version = header["format"]
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged ({error}): delete it to do that work again") from error
        if version != str(FORMAT):
            raise UserError(f"{path} has format {version}, and this version reads format {FORMAT}")
        return saved

    def write(self, name: str, saved: Saved) -> None:
        if not self.writes:
            return
        tensors = {
            key: value.detach().to("cpu", copy=True).contiguous() for key, value in saved.tensors.items()
        }
        header = {"format": str(FORMAT), "facts": json.dumps(saved.facts)}
        with atomic_file(self._path(name)) as draft:
            draft.write_bytes(safetensors.torch.save(tensors, header))

    def _path(self, name: str) -> Path:
        return self.folder / f"{name.replace(' ', '-')}.safetensors"


def checkpoint_of(stage: str) -> str:
    return f"{stage} checkpoint"
