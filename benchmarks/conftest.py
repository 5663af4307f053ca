"""`pytest benchmarks/ --benchmark`: times every contender, saves the records and prints the tables."""

import statistics
import timeit
from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks import records, table
from benchmarks.harness import DEVICE, ON_GPU, finished, machine, peak_megabytes, repeats
from prescient_fast.ops.replay import replayable

MEASURED = pytest.StashKey[list]()
WAITING = pytest.StashKey[dict]()  # contenders whose row's other side is still to come
SAVED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks")
    parser.addoption("--records", type=Path, default=records.DEFAULT, help="where to save them")
    parser.addoption("--resume", action="store_true", help="keep the records, and run only what they lack")
    parser.addoption("--shape-seed", type=int, default=0, help="draws the random layer shapes")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.benchmark_quiet = True  # its own table would have a line for every contender
    config.option.benchmark_disable_gc = True  # as `timeit` does
    config.stash[WAITING] = {}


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
        group = request.function.__name__.removeprefix("test_").replace("_", " ")
        place, rest = (group, row, contender.against), (peak, error, path, ON_GPU, machine())
        record = partial(records.Record, request.node.nodeid, *place, contender.ours, contender.means)
        # A CPU's speed drifts by more than its rows differ, so there a row's two sides take turns.
        waiting = request.config.stash[WAITING]
        rival, rival_work = waiting.pop(place, (None, None))
        turns = []
        rival_turn = rival and (lambda: turns.append(timeit.timeit(rival_work, number=calls)))
        benchmark.pedantic(finished(work, calls), setup=rival_turn, rounds=rounds)
        measured = request.node.stash[MEASURED] = [record(1e3 * benchmark.stats.stats.median / calls, *rest)]
        if rival:
            measured.append(rival._replace(milliseconds=1e3 * statistics.median(turns) / calls))
        elif not ON_GPU and rounds > 3:
            waiting[place] = measured[0], work

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield  # raises if the benchmark rejects its own result, and then its time does not count
    if MEASURED in item.stash:
        path = item.config.getoption("records")
        if not (item.config.getoption("resume") or SAVED in item.config.stash):
            path.unlink(missing_ok=True)
        for record in item.stash[MEASURED]:
            records.append(path, record)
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
