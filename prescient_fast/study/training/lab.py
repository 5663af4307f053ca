"""What every stage of one seed is given."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.study.settings import Settings
from prescient_fast.study.training.batches import Batches
from prescient_fast.study.training.store import Store
from prescient_fast.study.training.team import Team


@dataclass(frozen=True)
class Lab:
    settings: Settings
    corpus: Corpus
    team: Team
    store: Store
    console: Console

    @property
    def device(self) -> torch.device:
        return self.team.device

    def reseed(self, *purpose: object) -> None:
        """Make what is drawn next depend on the seed and `purpose` alone, and not on what ran before."""
        torch.manual_seed(self.seed_for(*purpose))

    def seed_for(self, *purpose: object) -> int:
        return int.from_bytes(hashlib.sha256(repr((self.settings.seed, *purpose)).encode()).digest()[:7])

    def batches(self, text: np.ndarray, mix: float = 0.0) -> Batches:
        """Batches of `text`, with training text in a share `mix` of the columns: at least one, never all."""
        recipe = self.settings.recipe
        mixed = min(max(round(mix * recipe.batch_size), mix > 0), recipe.batch_size - 1)
        parts = [(text, recipe.batch_size - mixed), (self.corpus.train, mixed)]
        return Batches(parts, recipe.sequence_length, self.seed_for("batches"))

    def steps_for(self, epochs: float, text: np.ndarray) -> int:
        recipe = self.settings.recipe
        return math.ceil(epochs * max(1, len(text) // (recipe.batch_size * recipe.sequence_length)))

    @contextmanager
    def progress(self, name: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Show a bar, and yield the function that advances it."""
        columns = TextColumn(name, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        hidden = self.console.quiet or not self.console.is_terminal
        with Progress(*columns, console=self.console, transient=True, disable=hidden) as bar:
            task = bar.add_task(name, total=total, completed=done)
            yield lambda amount: bar.advance(task, amount)
