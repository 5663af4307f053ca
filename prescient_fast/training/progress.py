"""Messages, progress bars and each stage's seconds, from the main process only."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from prescient_fast.files import read_json, write_json
from prescient_fast.training.distributed import is_main

_recording: ContextVar[tuple[dict[str, float], Path]] = ContextVar("recording")


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=not is_main())


def say(text: str) -> None:
    console().print(text)


@contextmanager
def progress(name: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and yield the function that advances it."""
    columns = TextColumn(name, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    screen = console()
    hidden = screen.quiet or not screen.is_terminal
    with Progress(*columns, console=screen, transient=True, disable=hidden) as bar:
        task = bar.add_task(name, total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def timed(stage: str) -> Iterator[None]:
    """Print how long a stage took, and add that to the table of `recording_seconds`."""
    start, (seconds, file) = time.monotonic(), _recording.get(({}, None))
    yield
    seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - start, 3)
    say(f"{seconds[stage]:7.1f} s  {stage}")
    if file and is_main():
        write_json(file, {"seconds": seconds})


@contextmanager
def recording_seconds(file: Path) -> Iterator[dict[str, float]]:
    """Yield the seconds by stage. `file` keeps them, so that a resumed run knows those of finished stages."""
    seconds = read_json(file)["seconds"] if file.exists() else {}
    token = _recording.set((seconds, file))
    try:
        yield seconds
    finally:
        _recording.reset(token)
