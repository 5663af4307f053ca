"""Writing files and folders so that a crash never leaves a part of one under its name."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prescient_fast.errors import UserError

FORMAT = 1
UNFINISHED = ".partial"  # ends the hidden name of whatever is still being written


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` if the block ends well."""
    if path.exists() and not path.is_file():
        raise UserError(f"cannot write {path}: it is a folder or a device")
    with _draft_of(path) as draft:
        yield draft
        _flush(draft)
        draft.replace(path.resolve())


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which replaces `path` and all in it if the block ends well."""
    with _draft_of(path) as draft:
        draft.mkdir()
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _flush(file)
        old = draft.with_suffix(".old" + UNFINISHED)
        target = path.resolve()
        if target.is_dir():
            target.rename(old)  # no system call swaps folders portably
        draft.rename(target)
        _remove(old)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` under the current format version."""
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote, its "format" key included."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict) or "format" not in content:
        raise UserError(f"{path} was not written by prescient-fast: it has no format version")
    if content["format"] != FORMAT:
        raise UserError(f"{path} has format {content['format']!r}, and this version reads format {FORMAT}")
    return content


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path.resolve().parent / f".{path.name}.{uuid.uuid4().hex[:8]}{UNFINISHED}"
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            _remove(draft)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def _flush(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
