"""`pytest benchmarks/ --benchmark`: times every contender, saves the records and prints one table."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks import table
from benchmarks.harness import DEVICE, ON_GPU, finished, peak_megabytes
from prescient_fast.doctor import versions
from prescient_fast.ops.replay import replayable

RECORDS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks")
    parser.addoption(
        "--records", type=Path, default=Path(".benchmarks/records.json"), help="where to save them"
    )
    parser.addoption("--shape-seed", type=int, default=0, help="draws the random layer shapes")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.benchmark_quiet = True  # its own table would have a line for every contender
    config.stash[RECORDS] = []


@pytest.fixture(autouse=True)
def _asked_for(request):
    if not request.config.getoption("benchmark", False):
        pytest.skip("needs --benchmark")
    torch.manual_seed(0)


@pytest.fixture
def measure(benchmark, request):
    """Times `work` as one contender of `row`. `error` is its relative error against fp64.

    Work that takes seconds passes `calls=1` and few `rounds`.
    """

    def run(row, contender, work, error=None, *, path="", calls=5, rounds=15):
        work()  # compiles, and makes the libraries' workspaces
        peak = peak_megabytes(work)
        if contender.graph:
            work = replayable(work, [torch.empty(0, device=DEVICE)])
        benchmark.pedantic(finished(work, calls), rounds=rounds, warmup_rounds=1 if calls > 1 else 0)
        if benchmark.stats is not None:  # None under --benchmark-disable, which only fills the caches
            group = request.function.__name__.removeprefix("test_").replace("_", " ")
            milliseconds = 1e3 * benchmark.stats.stats.median / calls
            sides = (contender.against, contender.ours, contender.means)
            record = table.Record(group, row, *sides, milliseconds, peak, error, path)
            benchmark.extra_info.update(record._asdict())
            request.config.stash[RECORDS].append(record)

    return run


def pytest_terminal_summary(terminalreporter, config):
    if not (records := config.stash.get(RECORDS, None)):
        return
    run = {"gpu": ON_GPU, "machine": versions(), "records": [record._asdict() for record in records]}
    path = config.getoption("records")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(run, indent=1))
    terminalreporter.write(f"\n{table.markdown(run)}\nSaved to {path}\n")
