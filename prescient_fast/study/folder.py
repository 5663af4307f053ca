"""A run's folder: whose it is, and where things go in it."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from prescient_fast.errors import UserError
from prescient_fast.files import UNFINISHED, read_json, write_json
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import CONFIG, WEIGHTS, WORDS, save
from prescient_fast.outputs import RECORD, Job, output_folder
from prescient_fast.study.results import Run
from prescient_fast.study.variants import NAMES

CLAIM, LOCK, DRAFTS = "run.json", ".lock", f".*{UNFINISHED}"
MODELS = [f"models/{name}/{file}" for name in NAMES for file in (CONFIG, WEIGHTS, WORDS)]
# What --overwrite removes of another run. The rest of its report is replaced when this run writes its own.
RUN_FILES = [CLAIM, "results.json", "report.html", "work/seed-*/*.safetensors", "work/seed-*/seconds.json"]
RUN_FILES += ["seeds/*/findings.json", *MODELS, *(f"seeds/*/{name}" for name in MODELS)]


@dataclass(frozen=True)
class RunFolder:
    path: Path
    job: Job  # its options are all that decides the results, and so must match for a run to resume
    overwrite: bool = False

    def work(self, seed: int) -> Path:
        """Stages and checkpoints, until the seed is finished."""
        return self.path / "work" / f"seed-{seed}"

    def is_finished(self, seed: int) -> bool:
        return self._findings(seed).exists()

    def finish(self, run: Run, models: Mapping[str, LanguageModel]) -> None:
        place = "models" if run["seed"] == self.job.options["seed"] else f"seeds/{run['seed']}/models"
        with output_folder(self.path / place, self.job, overwrite=self.overwrite) as draft:
            for name, model in models.items():
                save(model, draft / name)
        write_json(self._findings(run["seed"]), {"run": run})

    def clear_work(self, seed: int) -> None:
        shutil.rmtree(self.work(seed), ignore_errors=True)
        with suppress(OSError):  # a later seed's work may be there
            self.work(seed).parent.rmdir()

    def finished_runs(self) -> list[Run]:
        """All under the first seed's settings, from which theirs differ only as a moved file's path does."""
        first = read_json(self._findings(self.job.options["seed"]))["run"]["settings"]
        runs = (read_json(path)["run"] for path in self.path.glob("seeds/*/findings.json"))
        return [run | {"settings": first | {"seed": run["seed"]}} for run in runs]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this run, unless it is another's."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file: --out must be a folder")
        self._is_taken()  # before the lock, which would be left in a folder that is not ours
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"another run is using {self.path}: wait for it, or choose another --out"
            ) from None
        with held:
            if self._is_taken():
                old = [
                    str(file.relative_to(self.path)) for name in RUN_FILES for file in self.path.glob(name)
                ]
                with output_folder(self.path, self.job, old, overwrite=True):
                    pass  # they are removed, unless one is an input
            if not (self.path / CLAIM).exists():
                write_json(self.path / CLAIM, {"identity": self.job.options})
            try:
                yield
            except UserError:
                if self._contents() == [CLAIM]:  # nothing to lose, so corrected settings may use the folder
                    (self.path / CLAIM).unlink()
                raise

    def _findings(self, seed: int) -> Path:
        return self.path / "seeds" / str(seed) / "findings.json"

    def _contents(self) -> list[str]:
        paths = self.path.iterdir() if self.path.exists() else []
        return sorted(
            path.name for path in paths if path.name not in (LOCK, RECORD) and not path.match(DRAFTS)
        )

    def _is_taken(self) -> bool:
        """Whether it holds something else than this run, which only `overwrite` allows."""
        if (objection := self._objection()) and not self.overwrite:
            raise UserError(f"{self.path} holds {objection} choose another --out, or pass --overwrite")
        return objection is not None

    def _objection(self) -> str | None:
        contents, theirs = self._contents(), None
        with suppress(UserError):
            theirs = read_json(self.path / CLAIM).get("identity")
        if not isinstance(theirs, dict):
            return f"{contents[0]}, and no run that can be resumed:" if contents else None
        ours = json.loads(json.dumps(self.job.options))
        for key in theirs | ours:
            is_newer_setting = "." in key and " " not in key and key not in theirs
            if theirs.get(key) != ours.get(key) and not is_newer_setting:
                difference = f"its {key} is {theirs.get(key)}, not {ours.get(key)}"
                return f"another run: {difference}. Repeat its command to resume it,"
        return None
