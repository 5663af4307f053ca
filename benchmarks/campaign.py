"""Gets the most out of a borrowed GPU: its tests, doctor, the benchmarks and the poster's study.

Each stage is a process of its own, under a time limit. The same command resumes. DIR/campaign.zip always
holds what has been measured so far, and `python -m benchmarks.publish DIR/campaign.zip` redraws the docs.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.stages import RECORDS, ROOT, Stage, stages
from prescient_fast.files import atomic_file, read_json, write_json

STATE, ARCHIVE = "campaign.json", "campaign.zip"
NOTHING_LEFT_TO_RUN = 5  # pytest's status, when every contender of a group has its record
MODEL_SUFFIXES = (".safetensors", ".npy")  # hundreds of megabytes, and no figure needs them


def run_stage(stage: Stage, log: Path, seconds: float) -> str:
    with log.open("a") as file:
        command = [sys.executable, "-u", *stage.arguments]
        process = subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file, start_new_session=True)
    try:
        status = process.wait(seconds)
        return (
            "passed" if status == 0 or (status == NOTHING_LEFT_TO_RUN and "--resume" in command) else "failed"
        )
    except subprocess.TimeoutExpired:
        return "stopped" if seconds < stage.seconds else "timed out"
    finally:  # its workers too, or they would share the GPU with the next stage
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def pending(plan: list[Stage], outcomes: dict[str, Any]) -> Iterator[Stage]:
    """A stage that failed or hung may do so again, so it waits for those that have not had a whole turn."""
    for statuses in ({"not run", "stopped"}, {"failed", "timed out"}):
        names = {stage.name for stage in plan if outcomes[stage.name]["status"] in statuses}
        # Compiled kernels do not travel with the folder: compile again for whatever is left.
        yield from (stage for stage in plan if names & set(stage.prepares or [stage.name]))


def save(out: Path, state: dict[str, Any]) -> None:
    write_json(out / STATE, state)
    kept = [out / STATE, out / RECORDS, *out.glob("logs/*"), *out.glob("study/**/*")]
    with atomic_file(out / ARCHIVE) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in kept:
            if file.is_file() and file.suffix not in MODEL_SUFFIXES:
                archive.write(file, file.relative_to(out))


def run_campaign(plan: list[Stage], out: Path, deadline: float, machine: dict[str, str]) -> bool:
    """Whether every stage has passed. `deadline` is by `time.monotonic`."""
    state = read_json(out / STATE) if (out / STATE).exists() else {"machine": machine, "stages": {}}
    if state["machine"] != machine:
        changed = {key: state["machine"].get(key) for key, _ in machine.items() ^ state["machine"].items()}
        raise SystemExit(f"{out} holds a campaign with {json.dumps(changed)}. Choose another --out")
    outcomes = state["stages"]
    for stage in plan:
        outcomes.setdefault(stage.name, {"status": "not run", "seconds": 0})
    (out / "logs").mkdir(parents=True, exist_ok=True)
    save(out, state)
    for stage in list(pending(plan, outcomes)):
        if (start := time.monotonic()) >= deadline:
            break
        try:
            status = run_stage(
                stage, out / "logs" / f"{stage.name}.txt", min(stage.seconds, deadline - start)
            )
            outcomes[stage.name] = {"status": status, "seconds": round(time.monotonic() - start)}
        finally:
            save(out, state)
        print(f"{stage.name}: {status}, {outcomes[stage.name]['seconds']} s", flush=True)
    left = [stage.name for stage in plan if not stage.prepares and outcomes[stage.name]["status"] != "passed"]
    print(f"Not passed: {', '.join(left)}. The same command resumes." if left else "Every stage has passed.")
    print(f"The logs and figures are in {out / ARCHIVE}")
    return not left


def main(arguments: list[str] | None = None) -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--minutes", type=float, required=True, help="stop after this long")
    parser.add_argument(
        "--only", nargs="+", metavar="STAGE", help="such as gpu_tests, study or a benchmark group"
    )
    parser.add_argument("--data", type=Path, help="a folder of WikiText-2's splits, to spare the download")
    parser.add_argument("--future-data", type=Path, help="the study's future text, likewise")
    parser.add_argument("--shape-seed", type=int, default=0, help="draws the random layer shapes")
    options = parser.parse_args(arguments)
    if not options.minutes > 0:
        parser.error("--minutes must be more than 0")

    from benchmarks.harness import ON_GPU, machine  # loads torch, which `publish` does without

    texts = {"--data": options.data, "--future-data": options.future_data}
    if options.data:
        os.environ["PRESCIENT_WIKITEXT"] = str(options.data.resolve())
    out, train_options = (
        options.out.resolve(),
        [f"{flag}={path.resolve()}" for flag, path in texts.items() if path],
    )
    plan = stages(out, ON_GPU, train_options, options.shape_seed)
    if options.only:
        if unknown := set(options.only) - {stage.name for stage in plan}:
            parser.error(f"no stage is called {min(unknown)}: choose from {', '.join(s.name for s in plan)}")
        plan = [stage for stage in plan if stage.name in options.only]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped. The same command resumes."))
    return 0 if run_campaign(plan, out, started + 60 * options.minutes, machine()) else 1


if __name__ == "__main__":
    sys.exit(main())
