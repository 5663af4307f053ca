import json
import lzma
import subprocess
import sys
from pathlib import Path

import pytest

from prescient_fast.commands.report import report
from prescient_fast.errors import UserError
from prescient_fast.files import write_json
from prescient_fast.report.writing import write_report
from prescient_fast.study.statistics import merge_runs
from tests.report.made_up import made_up_run, probed_run

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def runs(tmp_path):
    for seed in range(3):
        write_json(tmp_path / f"seed-{seed}" / "results.json", merge_runs([made_up_run(seed, repeats=0)]))
    return [tmp_path / f"seed-{seed}" for seed in range(3)]


@pytest.fixture
def first_runs(tmp_path):
    """Two seeds of a tiny study, as the first release wrote their results and began their page."""
    for file in Path(__file__).with_name("format-1").iterdir():
        (folder := tmp_path / file.name.removesuffix(".json.xz")).mkdir()
        (folder / "results.json").write_bytes(lzma.decompress(file.read_bytes()))
        (folder / "report.html").write_text("<title>Prescient language models on keyed</title>")
    return [tmp_path / "seed-0", tmp_path / "seed-1"]


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_is_redrawn_as_it_was_written(runs, tmp_path, capsys):
    write_report(merge_runs([made_up_run(0, repeats=0)]), tmp_path / "first")
    report(runs[:1])
    for name in ("report.html", "results.json", "tables/table-1.csv", "tables/table-1.tex"):
        assert (runs[0] / name).read_bytes() == (tmp_path / "first" / name).read_bytes()
    assert "Table 3" in capsys.readouterr().out


def test_a_merge_can_take_in_more_seeds_but_lose_none(runs, tmp_path):
    report([runs[0], runs[1] / "results.json"], tmp_path / "all")
    report(runs, tmp_path / "all")
    with pytest.raises(UserError, match="holds other results"):
        report(runs[:2], tmp_path / "all")
    assert [run["seed"] for run in results_in(tmp_path / "all")["runs"]] == [0, 1, 2]
    assert "3 seeds" in (tmp_path / "all/report.html").read_text()


def test_no_table_of_an_earlier_run_stays_behind(tmp_path):
    write_report(merge_runs([made_up_run()]), tmp_path)
    (tmp_path / "tables/mine.csv").write_text("mine")
    write_report(merge_runs([probed_run()]), tmp_path)
    assert not (tmp_path / "tables/table-3.csv").exists()
    assert (tmp_path / "tables/mine.csv").exists()


def test_results_are_never_lost(runs, tmp_path):
    before = files_in(tmp_path)
    with pytest.raises(UserError, match="needs --out"):
        report(runs)
    with pytest.raises(UserError, match="holds other results"):
        report(runs[:1], runs[1])
    with pytest.raises(UserError, match="is an input"):
        report(runs, runs[1], overwrite=True)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["report.html", "tables/table-1.csv"])
@pytest.mark.parametrize("out", [None, "elsewhere"])
def test_a_users_file_is_replaced_only_when_asked(runs, tmp_path, name, out):
    out = out and tmp_path / out
    mine = (out or runs[0]) / name
    mine.parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(UserError, match=mine.name):
        report(runs[:1], out)
    assert files_in(tmp_path) == before
    report(runs[:1], out, overwrite=True)
    assert "unigram" in mine.read_text("utf-8")


def test_the_first_releases_results_open_whole(first_runs):
    stored = results_in(first_runs[0])
    report(first_runs[:1])
    assert results_in(first_runs[0]) == stored
    page, (run,) = (first_runs[0] / "report.html").read_text("utf-8"), stored["runs"]
    for section, digits in [("future_words", 2), ("future_bags", 3), ("language_models", 2)]:
        assert all(f"{row['test']:.{digits}f}" in page for row in run[section])
    assert all(f'id="{name}"' in page for name in ("sampled", "tuning", "examples-changed", "generation"))
    assert page.count("verdict undecided") == 2 * 4  # it was trained once


def test_the_first_releases_results_merge(first_runs, tmp_path):
    report(first_runs, tmp_path / "both")
    merged, stored = results_in(tmp_path / "both"), list(map(results_in, first_runs))
    assert merged["runs"] == [each["runs"][0] for each in stored]
    for table in ("future_words", "future_bags", "language_models"):
        means = [(a["test"] + b["test"]) / 2 for a, b in zip(*(each[table] for each in stored), strict=True)]
        assert [row["test"] for row in merged[table]] == pytest.approx(means)


def test_a_users_file_beside_one_of_the_first_reports_is_kept(first_runs):
    (first_runs[0] / "tables").mkdir()
    (first_runs[0] / "tables/table-1.md").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        report(first_runs[:1])


def test_the_command_needs_no_torch(runs):
    program = "import sys; sys.modules['torch'] = None; from prescient_fast.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, "report", runs[0]], check=True, capture_output=True)
    assert (runs[0] / "plots/differences.pdf").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1, "ru', "damaged"),
        ("[]", "no format version"),
        ('{"format": 2}', "has format 2"),
        ('{"format": 1}', "whole run"),
        ('{"format": 1, "runs": []}', "whole run"),
        ('{"format": 1, "runs": [{"seed": 0}]}', "whole run"),
    ],
)
def test_damaged_results_are_named(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(UserError, match=cause):
        report([tmp_path])
