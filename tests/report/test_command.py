import json

import pytest

from prescient_fast.commands.report import report
from prescient_fast.errors import UserError
from prescient_fast.files import write_json
from prescient_fast.report import writing
from prescient_fast.study.statistics import merge_runs
from tests.report.made_up import made_up_run


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "draw_plots", lambda findings: {})  # slow, and tested with the page
    for seed in (0, 1):
        write_json(tmp_path / f"seed-{seed}" / "results.json", merge_runs([made_up_run(seed)]))
    return [tmp_path / "seed-0", tmp_path / "seed-1"]


def test_a_run_is_redrawn_as_it_was_written(runs, tmp_path, capsys):
    writing.write_report(merge_runs([made_up_run(0)]), tmp_path / "first")
    report(runs[:1])
    for name in ("report.html", "results.json", "tables/table-1.csv", "tables/table-1.tex"):
        assert (runs[0] / name).read_bytes() == (tmp_path / "first" / name).read_bytes()
    assert "Table 3" in capsys.readouterr().out


def test_seeds_are_merged_and_can_be_merged_again(runs, tmp_path):
    for _ in range(2):
        report([runs[0], runs[1] / "results.json"], tmp_path / "both")
    assert [run["seed"] for run in json.loads((tmp_path / "both/results.json").read_text())["runs"]] == [0, 1]
    assert "2 seeds" in (tmp_path / "both/report.html").read_text()


def test_nothing_is_overwritten(runs, tmp_path):
    with pytest.raises(UserError, match="needs --out"):
        report(runs)
    with pytest.raises(UserError, match="holds other results"):
        report(runs[:1], runs[1])
    with pytest.raises(UserError, match="holds other results"):
        report(runs, runs[1])
    with pytest.raises(UserError, match="not empty"):
        report(runs, tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["results.json"] * 2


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
