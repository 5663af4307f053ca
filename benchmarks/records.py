"""What a run measured, kept as one line of JSON for each contender, so that a stopped run loses nothing."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

DEFAULT = Path(".benchmarks/records.jsonl")


class Record(NamedTuple):
    test: str  # pytest's id
    group: str
    row: str
    against: str
    ours: bool
    means: str
    milliseconds: float
    peak_megabytes: float | None
    error: float | None
    path: str  # which of our kernels ran
    on_gpu: bool
    machine: dict[str, str]


def append(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record._asdict()) + "\n")


def parse(lines: Iterable[str]) -> list[Record]:
    """A contender's later record replaces its earlier one."""
    return list({record.test: record for record in (Record(**json.loads(line)) for line in lines)}.values())


def read(path: Path) -> list[Record]:
    return parse(path.read_text("utf-8").splitlines()) if path.exists() else []
