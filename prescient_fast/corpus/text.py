"""The one place that reads users' text."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from prescient_fast.errors import UserError

OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK = 1 << 16  # characters
MAX_LINE = 1 << 27  # characters


def read_blocks(path: Path | str, encoding: str = "utf-8") -> Iterator[str]:
    """Stream a file's text in pieces of any length. It has no BOM, and every line ends in "\\n"."""
    opener = OPENERS.get(Path(path).suffix.lower(), open)
    advice = "name its encoding with --encoding, such as utf-16 or cp1252"
    try:
        with opener(path, "rt", encoding=encoding) as file:
            block, last = file.read(BLOCK).removeprefix("\ufeff"), "\n"
            while block:
                if "\0" in block:
                    raise UserError(f"{path} is not {encoding} text (it has NUL bytes): {advice}")
                yield block
                block, last = file.read(BLOCK), block[-1]
            if last != "\n":
                yield "\n"
    except UnicodeError as error:
        raise UserError(f"{path} is not {encoding} text: {advice}") from error
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is not a known text encoding") from error
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_lines(path: Path | str, encoding: str = "utf-8") -> Iterator[str]:
    """Stream a file's lines, empty ones too, without their line ends."""
    unfinished: list[str] = []
    for block in read_blocks(path, encoding):
        *lines, rest = block.split("\n")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
            yield from lines
        unfinished.append(rest)
        if len(unfinished) * BLOCK > MAX_LINE:
            raise UserError(f"{path} has a line of more than {MAX_LINE:,} characters: break it up")
