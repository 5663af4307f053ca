"""Writing files and folders so that a crash never leaves a part of one under its name."""

import glob
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from prescient_fast.errors import DamagedFile, UserError

FORMAT = 1
UNFINISHED = ".partial"  # ends the name of the hidden folder that holds whatever is still being written


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` and takes its permissions if the block ends well."""
    if path.exists() and not path.is_file():
        raise UserError(f"cannot write {path}: it is a folder or a device")
    target = Path(os.path.realpath(path))
    with _scratch(path, target.parent, target.name) as scratch:
        draft = scratch / path.name
        yield draft
        _flush(draft)
        if target.exists():
            with suppress(
                OSError, AttributeError
            ):  # only root may give a file away, and Windows has no owners
                os.chown(draft, -1, target.stat().st_gid)
                os.chown(draft, target.stat().st_uid, -1)
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files move into `path` if the block ends well. Others there stay.

    A new folder appears whole. In one that exists, each file does, in the order of their names.
    """
    if path.exists() and not path.is_dir():
        raise UserError(f"cannot write {path}: it is a file, and a folder is needed")
    target = Path(os.path.realpath(path))
    _sweep(target.parent, target.name)
    with _scratch(path, target if target.exists() else target.parent, target.name) as draft:
        yield draft
        if target.exists():
            for name in files_in(draft):
                with atomic_file(path / name) as file:
                    shutil.move(draft / name, file)
        else:
            for name in files_in(draft):
                _flush(draft / name)
            draft.rename(target)


def files_in(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def checksum(path: Path) -> str:
    """Tells a file from an edited or damaged one, at about the speed of reading it."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "prescient-fast"
    return Path(os.environ.get("PRESCIENT_CACHE") or default).expanduser()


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
        raise DamagedFile(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict) or "format" not in content:
        raise UserError(f"{path} was not written by prescient-fast: it has no format version")
    if content["format"] != FORMAT:
        raise UserError(f"{path} has format {content['format']!r}, and this version reads format {FORMAT}")
    return content


@contextmanager
def _scratch(path: Path, parent: Path, name: str) -> Iterator[Path]:
    """An empty folder in `parent`, on the way to `path`. Its lock tells it from one that a kill left."""
    from filelock import FileLock

    hidden = None
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _sweep(parent, name)
        with ExitStack() as stack:
            hidden = Path(tempfile.mkdtemp(UNFINISHED, _prefix(name), parent))
            stack.callback(shutil.rmtree, hidden, ignore_errors=True)
            with suppress(NotImplementedError):  # a file system without locks
                stack.enter_context(FileLock(hidden / "lock"))
            (hidden / "draft").mkdir()
            yield hidden / "draft"
    except OSError as error:
        if hidden and error.filename and hidden.name not in str(error.filename):
            raise  # about another file, such as an input
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def _sweep(parent: Path, name: str) -> None:
    from filelock import FileLock

    for hidden in parent.glob(f"{glob.escape(_prefix(name))}{'?' * 8}{UNFINISHED}"):
        with suppress(OSError, NotImplementedError):  # a Timeout is an OSError: its writer is alive
            if hidden.is_dir():
                FileLock(hidden / "lock").acquire(blocking=False).lock.release()
                shutil.rmtree(hidden)
            else:
                hidden.unlink()


def _prefix(name: str) -> str:
    return f".{name[:50]}."  # a name may be as long as the file system allows


def _flush(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())
