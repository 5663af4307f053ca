"""The campaign, on stages that stand in for the long ones, and the page that is drawn from its archive."""

import shutil
import time
import zipfile
from pathlib import Path

import pytest

from benchmarks import campaign, publish, records
from benchmarks.stages import HEADLINE, TARGETS, Stage, benchmark_groups, stages
from prescient_fast.files import read_json

MACHINE = {"device": "a GPU", "torch": "2"}


def stage(name, program="", **options):
    return Stage(name, ["-S", "-c", f"print('ran {name}')\n{program}"], **options)


def run(plan, out, seconds=60, machine=MACHINE):
    passed = campaign.run_campaign(plan, out, time.monotonic() + seconds, machine)
    return passed, {name: end["status"] for name, end in read_json(out / campaign.STATE)["stages"].items()}


def stages_run(capsys):
    return [line.split(":")[0] for line in capsys.readouterr().out.splitlines() if line.endswith(" s")]


def test_every_group_has_one_stage_after_the_one_that_compiles_it():
    plan = stages(Path("out"), True, [], 0)
    names, groups = [s.name for s in plan], list(benchmark_groups())
    assert len(set(names)) == len(names) and set(HEADLINE + TARGETS) <= set(groups)
    assert sorted(name for s in plan for name in s.prepares) == sorted(groups)
    assert all(names.index(s.name) < names.index(name) for s in plan for name in s.prepares)


def test_a_failure_or_a_hang_stops_no_later_stage_and_leaves_no_process(tmp_path):
    late = tmp_path / "late"
    worker = f"import os, time\nif os.fork(): time.sleep(60)\ntime.sleep(1.5); open({str(late)!r}, 'w')"
    plan = [stage("a", "raise SystemExit(1)"), stage("b", worker, seconds=0.5), stage("c")]
    assert run(plan, tmp_path) == (False, {"a": "failed", "b": "timed out", "c": "passed"})
    assert zipfile.ZipFile(tmp_path / campaign.ARCHIVE).read("logs/c.txt") == b"ran c\n"
    time.sleep(1.5)
    assert not late.exists()


def test_it_stops_on_time_and_resumes_with_what_has_not_had_its_turn(tmp_path, capsys):
    plan = [stage("a"), stage("b", "raise SystemExit(1)"), stage("compile", prepares=("c",))]
    plan += [stage("c", "import time; time.sleep(60)"), stage("d")]
    assert list(run(plan, tmp_path, 2)[1].values()) == ["passed", "failed", "passed", "stopped", "not run"]
    capsys.readouterr()
    plan[1], plan[3] = stage("b"), stage("c")
    assert run(plan, tmp_path)[0]
    assert stages_run(capsys) == ["compile", "c", "d", "b"]


def test_figures_of_two_machines_are_never_mixed(tmp_path):
    run([stage("a")], tmp_path)
    with pytest.raises(SystemExit, match="a GPU"):
        run([stage("a")], tmp_path, machine=MACHINE | {"device": "another"})


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    return Path(shutil.copy(publish.DOCS / "speed.md", tmp_path / "docs")).parent


def figures(docs, kind):
    return (docs / "speed.md").read_text("utf-8").split(f"{kind} figures -->")[1]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_real_group_goes_from_the_command_to_the_page(tmp_path, docs, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # under which nothing is timed
    monkeypatch.setattr(campaign.signal, "signal", lambda *_: None)
    untouched = figures(docs, "gpu")
    assert campaign.main(["--out", str(tmp_path), "--minutes", "5", "--only", "left_to_torch"]) == 0
    publish.publish(tmp_path / campaign.ARCHIVE, docs)
    assert "Left to torch: 20 × 8 × 128" in figures(docs, "cpu") and figures(docs, "gpu") == untouched


def test_a_gpus_page_shows_the_fastest_of_each_side_its_losses_and_what_failed(tmp_path, docs):
    times = [("won", True, 1), ("won", False, 9), ("won", False, 8), ("lost", True, 4), ("lost", False, 2)]
    for row, ours, milliseconds in times:
        figures_of = (milliseconds, 10 + 5 * ours, 1e-3, "", True, MACHINE)
        records.append(
            tmp_path / campaign.RECORDS,
            records.Record(str(milliseconds), "layer", row, "best", ours, "bf16", *figures_of),
        )
    run([stage("gpu_tests", "raise SystemExit(1)")], tmp_path)
    publish.publish(tmp_path / campaign.ARCHIVE, docs)
    for text in ("**2.00x**", "0.50x: lost", "8.00x", "1.50x", "gpu_tests (failed)"):
        assert text in figures(docs, "gpu")
    assert (docs / "speed.png").exists()
