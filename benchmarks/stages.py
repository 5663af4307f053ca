"""What a campaign runs, most valuable first."""

import os
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
RECORDS = "records.jsonl"
# The groups that the README quotes, then those with a target. Any other group comes last.
HEADLINE = ["whole_models", "layer_training", "head", "training_step"]
TARGETS = ["random_shapes", "cell_inference", "one_token", "resets", "generation", "scoring", "extraction"]
TARGETS += ["overlapped_stacks", "overlapped_training_step"]
MOST_WORKERS = 16  # each holds its own CUDA context and test tensors on the one GPU


class Stage(NamedTuple):
    name: str
    arguments: list[str]  # Python's
    seconds: float = 300  # so that one that hangs leaves time for the others
    prepares: tuple[str, ...] = ()  # the stages that it compiles for


def benchmark_groups() -> dict[str, str]:
    """Each group's name, and its id in pytest."""
    return {
        group: f"benchmarks/{file.name}::test_{group}"
        for file in sorted(ROOT.glob("benchmarks/test_*.py"))
        for group in re.findall(r"^def test_(\w+)", file.read_text("utf-8"), re.M)
    }


def stages(out: Path, on_gpu: bool, train_options: list[str], shape_seed: int) -> list[Stage]:
    groups = benchmark_groups()
    pytest = ["-m", "pytest", "-p", "no:cacheprovider"]
    parallel = ["-n", str(min(len(os.sched_getaffinity(0)), MOST_WORKERS))]
    benchmark = [
        *pytest,
        "--benchmark",
        f"--records={out / RECORDS}",
        "--resume",
        f"--shape-seed={shape_seed}",
    ]

    def timed(title: str, wanted: list[str]) -> list[Stage]:
        """Timing needs the GPU to itself, but compiling does not: that is done first, on every core."""
        names = [name for name in wanted if name in groups]
        ids = [groups[name] for name in names]
        compiling = Stage(
            f"compile_{title}", [*benchmark, "--benchmark-disable", *parallel, *ids], 180, (*names,)
        )
        return [compiling] * (on_gpu and bool(names)) + [
            Stage(name, [*benchmark, groups[name]]) for name in names
        ]

    preset = "poster" if on_gpu else "demo"
    study = ["-m", "prescient_fast.train", "--preset", preset, "--out", str(out / "study"), *train_options]
    return [
        *[Stage("gpu_tests", [*pytest, "-m", "gpu", *parallel, "tests"])] * on_gpu,
        Stage("doctor", ["-m", "prescient_fast", "doctor"]),
        *timed("headline", HEADLINE),
        Stage("study", study, 600),
        *timed("targets", TARGETS),
        *timed("others", [name for name in groups if name not in HEADLINE + TARGETS]),
    ]
