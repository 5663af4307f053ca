"""Finished stages and checkpoints on disk, one safetensors file each."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from prescient_fast.errors import UserError
from prescient_fast.files import FORMAT
from prescient_fast.tensor_files import load_tensors, save_tensors
from prescient_fast.training.distributed import is_main


class Saved(NamedTuple):
    facts: Any  # whatever JSON can hold
    tensors: Mapping[str, Tensor] = {}


@dataclass(frozen=True)
class Checkpoint:
    """Where one stage of a run keeps its progress, and then its result. With no folder it keeps nothing."""

    folder: Path | None = None
    name: str = "training"
    steps: int = 200  # progress may be saved this often
    seconds: float = 60.0  # and is, once this long has passed since it last was

    def stage(self, name: str) -> "Checkpoint":
        return replace(self, name=name)

    def once(self, compute: Callable[[], Saved]) -> Saved:
        """What `compute` gave in an earlier attempt at this run, or else gives now."""
        if self.folder is None:
            return compute()
        if (saved := read(self._path())) is None:
            saved = compute()
            if is_main():
                write(self._path(), saved)
                self._path("-checkpoint").unlink(missing_ok=True)
        return saved

    def load(self) -> Saved | None:
        return read(self._path("-checkpoint")) if self.folder else None

    def save(self, saved: Saved) -> None:
        if self.folder and is_main():
            write(self._path("-checkpoint"), saved)

    def _path(self, suffix: str = "") -> Path:
        return Path(self.folder or "", f"{self.name.replace(' ', '-')}{suffix}.safetensors")


def write(path: Path, saved: Saved) -> None:
    save_tensors(path, saved.tensors, {"format": str(FORMAT), "facts": json.dumps(saved.facts)})


def read(path: Path) -> Saved | None:
    if not path.exists():
        return None
    try:
        tensors, header = load_tensors(path)
        version, facts = header["format"], json.loads(header["facts"])
    except (KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged: delete it to do that work again") from error
    if version != str(FORMAT):
        raise UserError(f"{path} has format {version}, and this version reads format {FORMAT}")
    return Saved(facts, tensors)
