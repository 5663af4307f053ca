"""The rule for every `--out`: a command replaces only what it wrote itself, from the same inputs.

A record says which job wrote each file, and with what checksum. An output folder holds its own, so that
it can move. A single file's lies in the cache, where it changes neither the file nor the user's folder.
A lost record loses nothing: the file is then refused like any other.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prescient_fast.errors import UserError
from prescient_fast.files import (
    atomic_file,
    atomic_folder,
    cache_folder,
    checksum,
    files_in,
    read_json,
    write_json,
)

RECORD = ".prescient.json"

Entry = tuple[str, str, str]  # the command, its job's identity, and the file's checksum


@dataclass(frozen=True)
class Job:
    """What an output is made from. A folder among the paths stands for the files directly in it."""

    command: str
    inputs: Sequence[Path | str | None] = ()  # known by their contents, and never replaced
    options: Mapping[str, Any] = field(default_factory=dict)  # all else that changes the result
    reads: Sequence[Path | str | None] = ()  # never replaced either, but free to change


@contextmanager
def output_file(path: Path | str, job: Job, overwrite: bool = False) -> Iterator[Path]:
    """Refuse `path` at once if it may not be replaced, or else yield a draft of it to write."""
    path = Path(path)
    key = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:24]
    record = cache_folder() / "outputs" / f"{key}.json"
    with atomic_file(path) as draft:
        claim = _Claim(job, record, {"": path}, overwrite)
        yield draft
        claim.check({"": path})
        written = {"": [claim.entry(draft)]}
        with suppress(UserError):  # a cache that cannot be written must not cost the result
            claim.announce(written)
    with suppress(UserError):
        write_json(record, {"files": written})


@contextmanager
def output_folder(
    folder: Path | str, job: Job, names: Iterable[str] = (), overwrite: bool = False
) -> Iterator[Path]:
    """Refuse at once any of `names` in `folder` that may not be replaced, or else yield a folder to fill.

    Files written beyond `names` are checked at the end, and any of `names` that is not written is removed.
    """
    folder, names = Path(folder), list(names)
    with atomic_folder(folder) as draft:
        claim = _Claim(job, folder / RECORD, {name: folder / name for name in names}, overwrite)
        yield draft
        written = {name: [claim.entry(draft / name)] for name in files_in(draft)}
        claim.check({name: folder / name for name in (*names, *written)})
        if folder.exists():
            claim.announce(written)
        else:
            write_json(draft / RECORD, {"files": written})
    stale = set(names) - written.keys()
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    entries = _read(folder / RECORD) | written
    write_json(folder / RECORD, {"files": {name: entries[name] for name in sorted(entries.keys() - stale)}})


def written_by(folder: Path, command: str) -> list[str]:
    """The files in `folder` that are still as `command` wrote them. As `names`, none of them goes stale."""
    return [
        name
        for name, entries in _read(folder / RECORD).items()
        if (folder / name).is_file() and ".." not in Path(name).parts and not Path(name).is_absolute()
        if any(writer == command and crc == checksum(folder / name) for writer, _, crc in entries)
    ]


class _Claim:
    def __init__(self, job: Job, record: Path, targets: Mapping[str, Path], overwrite: bool) -> None:
        self.command, self.record, self.overwrite = job.command, record, overwrite
        self.entries = _read(record)
        self.passed: set[tuple[Path, int, int]] = set()
        # An earlier output that was put in an input folder is no input.
        own = [path for name, path in targets.items() if self._by_this_command(name) and path.exists()]
        inputs = [_files(path, own) for path in job.inputs]
        self.protected = [file for path in (*job.inputs, *job.reads) for file in _files(path, own)]
        contents = [[_contents(file) for file in files] for files in inputs]
        described = json.dumps([contents, job.options], sort_keys=True, default=str)
        self.identity = hashlib.sha256(described.encode()).hexdigest()[:24]
        self.check(targets)

    def check(self, targets: Mapping[str, Path]) -> None:
        for name, path in targets.items():
            if not path.exists():
                continue
            if not path.is_file():
                raise UserError(f"cannot write {path}: it is a folder or a device")
            if any(map(path.samefile, self.protected)):
                raise UserError(f"{path} is an input, and is never replaced: choose another --out")
            state = (path, path.stat().st_size, path.stat().st_mtime_ns)
            if not self.overwrite and state not in self.passed and (cause := self._objection(name, path)):
                raise UserError(f"{path} {cause}: choose another --out, or pass --overwrite")
            self.passed.add(state)

    def entry(self, file: Path) -> Entry:
        return self.command, self.identity, checksum(file)

    def announce(self, written: Mapping[str, list[Entry]]) -> None:
        """Record new files beside the old before any is replaced, so that a kill leaves both ours."""
        entries = _read(self.record)
        both = {name: [*entries.get(name, ()), *new] for name, new in written.items()}
        write_json(self.record, {"files": entries | both})

    def _by_this_command(self, name: str) -> list[Entry]:
        return [entry for entry in self.entries.get(name, ()) if entry[0] == self.command]

    def _objection(self, name: str, path: Path) -> str | None:
        if not (entries := self._by_this_command(name)):
            return f"exists, and `{self.command}` has no record of writing it"
        if all(identity != self.identity for _, identity, _ in entries):
            return "was written from other inputs or options"
        return None if self.entry(path) in entries else f"has changed since `{self.command}` wrote it"


def _read(record: Path) -> dict[str, list[Entry]]:
    try:
        files = read_json(record)["files"]
        return {name: [(command, job, crc) for command, job, crc in each] for name, each in files.items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _files(path: Path | str | None, skipped: list[Path]) -> list[Path]:
    """An input that is missing is left to its reader, which says so better."""
    if path is None or not Path(path).exists():
        return []
    if not Path(path).is_dir():
        return [Path(path)]
    files = (file for file in sorted(Path(path).iterdir()) if file.is_file() and file.name != RECORD)
    return [file for file in files if not any(map(file.samefile, skipped))]


def _contents(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            return checksum(file)
    return uuid.uuid4().hex  # a pipe can be read only once, so it is like no other input
