"""A run's folder: whose it is, and where things go in it."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from prescient_fast.errors import UserError
from prescient_fast.files import UNFINISHED, read_json, write_json
from prescient_fast.study.results import Run

CLAIM, LOCK, DRAFTS = "run.json", ".lock", f".*{UNFINISHED}"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    first_seed: int

    def work(self, seed: int) -> Path:
        """Stages and checkpoints, until the seed is finished."""
        return self.path / "work" / f"seed-{seed}"

    def models(self, seed: int) -> Path:
        return self.path / ("models" if seed == self.first_seed else f"seeds/{seed}/models")

    def is_finished(self, seed: int) -> bool:
        return self._findings(seed).exists()

    def finish(self, run: Run) -> None:
        write_json(self._findings(run["seed"]), {"run": run})

    def clear_work(self, seed: int) -> None:
        shutil.rmtree(self.work(seed), ignore_errors=True)
        with suppress(OSError):  # a later seed's work may be there
            self.work(seed).parent.rmdir()

    def finished_runs(self) -> list[Run]:
        """All under the first seed's settings, from which theirs differ only as a moved file's path does."""
        first = read_json(self._findings(self.first_seed))["run"]["settings"]
        runs = (read_json(path)["run"] for path in self.path.glob("seeds/*/findings.json"))
        return [run | {"settings": first | {"seed": run["seed"]}} for run in runs]

    @contextmanager
    def claimed(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for the run that `identity` describes, unless it is another's."""
        self._refuse_if_foreign()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"another run is using {self.path}: wait for it, or choose another --out"
            ) from None
        with held:
            if (self.path / CLAIM).exists():
                self._refuse_if_different(json.loads(json.dumps(identity)))
            else:
                write_json(self.path / CLAIM, {"identity": identity})
            for abandoned in list(self.path.rglob(DRAFTS)):
                shutil.rmtree(abandoned) if abandoned.is_dir() else abandoned.unlink()
            try:
                yield
            except UserError:
                if not self.holds_work():  # nothing to lose, so corrected settings may use the folder
                    (self.path / CLAIM).unlink()
                raise

    def holds_work(self) -> bool:
        return any(path.name != CLAIM for path in self._contents())

    def _findings(self, seed: int) -> Path:
        return self.path / "seeds" / str(seed) / "findings.json"

    def _contents(self) -> Iterator[Path]:
        return (path for path in self.path.iterdir() if path.name != LOCK and not path.match(DRAFTS))

    def _refuse_if_foreign(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file: --out must be a folder")
        if (self.path / CLAIM).exists():
            is_ours = "identity" in read_json(self.path / CLAIM)
        else:
            is_ours = not self.path.exists() or not any(self._contents())
        if not is_ours:
            raise UserError(f"{self.path} holds files that are not a run's: choose another --out")

    def _refuse_if_different(self, identity: Mapping[str, Any]) -> None:
        before = read_json(self.path / CLAIM)["identity"]
        for key in before:
            if (theirs := before.get(key)) != (ours := identity.get(key)):
                raise UserError(
                    f"{self.path} holds another run: its {key} is {theirs}, not {ours}. "
                    "Repeat its command to resume it, or choose another --out"
                )
