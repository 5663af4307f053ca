"""Text that can be read again, wherever it comes from."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from prescient_fast.corpus.text import OPENERS, read_blocks
from prescient_fast.errors import UserError

MAX_SIZE = 2 << 30  # of one text: its bytes on disk, and its characters once unpacked
SPLIT_NAMES = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing"},
}
TABLE_SUFFIXES = {".parquet", ".arrow", ".json", ".jsonl", ".csv", ".tsv"}
ARCHIVE_SUFFIXES = {".zip", ".tar", ".tgz", ".zst", ".7z"}


@dataclass(frozen=True)
class Source:
    name: str
    fingerprint: str  # changes whenever the text does; the token cache's key
    blocks: Callable[[], Iterable[str]]  # the text in pieces of any length
    expected_tokens: int | None = None


def text_source(name: str, text: str) -> Source:
    return Source(name, hashlib.sha256(text.encode()).hexdigest(), lambda: [text])


def file_source(path: Path, encoding: str) -> Source:
    if _inner_suffix(path) in TABLE_SUFFIXES | ARCHIVE_SUFFIXES:
        raise UserError(f"{path} is not plain text: unpack or export it to a text file (.gz, .bz2, .xz too)")
    try:
        if path.stat().st_size > MAX_SIZE:
            raise too_large(str(path))
        if not path.is_file():
            raise UserError(f"{path} is not a file")
        with path.open("rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    return Source(str(path), fingerprint, lambda: read_blocks(path, encoding))


def folder_sources(folder: Path, encoding: str) -> dict[str, Source]:
    """A folder's train, valid and test files, under names such as `wiki.train.tokens` or `dev.txt.gz`."""
    try:
        files = sorted(file for file in folder.iterdir() if file.is_file() and file.name[0] != ".")
    except OSError as error:
        raise UserError(f"cannot read {folder}: {error.strerror}") from error
    paths: dict[str, Path] = {}
    for split, names in SPLIT_NAMES.items():
        found = [file for file in files if names & set(re.split(r"[\W\d_]+", file.name.lower()))]
        if len(found) > 1:  # a script or a log may lie beside the text
            found = [file for file in found if _inner_suffix(file) in ("", ".txt", ".tokens")] or found
        if not found:
            raise UserError(
                f"{folder} has no {split} file: add {split}.txt, or give --data one file to split"
            )
        if len(found) > 1:
            raise UserError(
                f"{folder} has several {split} files, {found[0].name} and {found[1].name}: keep one"
            )
        if found[0] in paths.values():
            raise UserError(f"{found[0]} is named for two splits: rename it")
        paths[split] = found[0]
    return {split: file_source(path, encoding) for split, path in paths.items()}


def too_large(name: str) -> UserError:
    return UserError(f"{name} is past the limit of {MAX_SIZE >> 30} GiB of text: use a part of it")


def _inner_suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in OPENERS else path).suffix.lower()
