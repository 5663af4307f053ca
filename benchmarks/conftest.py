"""`pytest benchmarks/ --benchmark`: times every contender, saves the records and prints the tables."""

from pathlib import Path

import pytest
import torch

from benchmarks import records, table
from benchmarks.harness import DEVICE, ON_GPU, finished, machine, peak_megabytes, repeats
from prescient_fast.ops.replay import replayable

MEASURED = pytest.StashKey[records.Record]()
SAVED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks")
    parser.addoption("--records", type=Path, default=records.DEFAULT, help="where to save them")
    parser.addoption("--resume", action="store_true", help="keep the records, and run only what they lack")
    parser.addoption("--shape-seed", type=int, default=0, help="draws the random layer shapes")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.benchmark_quiet = True  # its own table would have a line for every contender


def pytest_collection_modifyitems(config, items):
    if config.getoption("resume", False):
        done = {record.test for record in records.read(config.getoption("records"))}
        items[:] = [item for item in items if item.nodeid not in done]


@pytest.fixture(autouse=True)
def _asked_for(request):
    if not request.config.getoption("benchmark", False):
        pytest.skip("needs --benchmark")
    torch.manual_seed(0)


@pytest.fixture
def measure(benchmark, request):
    """Times `work` as one contender of `row`. `error` is its relative error against fp64.

    There are `rounds` timings of `calls` calls each. Where those are not given, the work's length sets them.
    """

    def run(row, contender, work, error=None, *, path="", calls=None, rounds=None):
        work()  # compiles, and makes the libraries' workspaces
        if benchmark.disabled:
            benchmark(lambda: None)
            pytest.skip("compiled, and not timed")
        peak = peak_megabytes(work)
        if contender.graph:
            work = replayable(work, [torch.empty(0, device=DEVICE)])
        if not (calls and rounds):
            suited = repeats(work)
            calls, rounds = calls or suited[0], rounds or suited[1]
        benchmark.pedantic(finished(work, calls), rounds=rounds)
        group = request.function.__name__.removeprefix("test_").replace("_", " ")
        sides = (contender.against, contender.ours, contender.means)
        figures = (1e3 * benchmark.stats.stats.median / calls, peak, error)
        record = records.Record(request.node.nodeid, group, row, *sides, *figures, path, ON_GPU, machine())
        request.node.stash[MEASURED] = record

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield  # raises if the benchmark rejects its own result, and then its time does not count
    if MEASURED in item.stash:
        path = item.config.getoption("records")
        if not (item.config.getoption("resume") or SAVED in item.config.stash):
            path.unlink(missing_ok=True)
        records.append(path, item.stash[MEASURED])
        item.config.stash[SAVED] = True
    return result


def pytest_terminal_summary(terminalreporter, config):
    if SAVED in config.stash:
        path = config.getoption("records")
        run = records.read(path)
        terminalreporter.write(
            "\n\n".join(["", table.caption(run), table.every_row(run), table.summary(run)])
        )
        terminalreporter.write(f"\n\nSaved to {path}\n")
