"""Saying how far a long input has got, on standard error. A short one says nothing."""

import sys
import time

from prescient_fast.analysis.tokens import Tokens

SECONDS = {True: 2.0, False: 30.0}  # between lines, on a terminal and in a log or a notebook


class Progress:
    def __init__(self) -> None:
        self.on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.done, self.seen, self.knows_total = 0.0, 0, False
        self.shown_at, self.line = time.monotonic(), ""

    def expect(self, tokens: Tokens) -> None:
        self.seen += len(tokens.ids)
        self.knows_total = tokens.is_last

    def advance(self, tokens: float) -> None:
        self.done += tokens
        if time.monotonic() - self.shown_at >= SECONDS[self.on_terminal]:
            self.shown_at = time.monotonic()
            self.line = f"{self.done:,.0f}{f' of {self.seen:,}' * self.knows_total} tokens read"
            print(self.line, end="\r" if self.on_terminal else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Leave the terminal's line to whatever is printed next."""
        if self.on_terminal and self.line:
            print(" " * len(self.line), end="\r", file=sys.stderr, flush=True)
