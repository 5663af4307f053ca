"""Messages, progress bars and each stage's seconds, from the main process only."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from prescient_fast.training.distributed import is_main

_seconds: ContextVar[dict[str, float]] = ContextVar("seconds")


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
    start, seconds = time.monotonic(), _seconds.get({})
    try:
        yield
    finally:
        seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - start, 3)
    say(f"{seconds[stage]:7.1f} s  {stage}")


@contextmanager
def recording_seconds(seconds: dict[str, float]) -> Iterator[None]:
    token = _seconds.set(seconds)
    try:
        yield
    finally:
        _seconds.reset(token)
