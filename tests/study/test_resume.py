import errno
import itertools
import math
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from prescient_fast.files import write_json
from prescient_fast.study.objective import NextWord
from prescient_fast.training import checkpoint
from tests.study.made_up import arguments, files_of, findings, models_of, train, write_corpus

pytestmark = pytest.mark.usefixtures("no_report")
FORMAT_1 = Path(__file__).with_name("format-1-run")


def assert_same_run(out, finished):
    assert findings(out) == findings(finished)
    assert models_of(out) == models_of(finished)
    assert not list(out.rglob("*.partial"))


def test_a_run_stopped_again_and_again_ends_as_an_unbroken_one(data, finished, tmp_path, monkeypatch):
    write, written = checkpoint.write, []

    def write_and_stop(path, saved):
        write(path, saved)
        written.append(path.stem)
        if len(written) % 4 == 1 or path.stem == "matched-from-scratch-checkpoint":
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "write", write_and_stop)
    while status := train(data, tmp_path):
        assert status == 130 and len(written) < 60
    assert_same_run(tmp_path, finished)
    stages = [name for name in written if not name.endswith("checkpoint")]
    assert len(stages) == len(set(stages)) == 24
    assert written.count("base-checkpoint") == 2 and "probes-checkpoint" in written


def test_a_full_disk_loses_nothing(data, finished, tmp_path, monkeypatch, capsys):
    write_bytes = Path.write_bytes
    for room in (3, 36):  # while training, and then while saving the models
        writes = itertools.count()

        def fill_up(path, content, writes=writes, room=room):
            if next(writes) < room:
                return write_bytes(path, content)
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", fill_up)
            assert train(data, tmp_path) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert "No space left" in line
    assert "models" in line
    assert train(data, tmp_path) == 0
    assert_same_run(tmp_path, finished)


def test_a_killed_process_resumes(data, finished, tmp_path):
    for how, stage in [(signal.SIGKILL, "base*"), (signal.SIGTERM, "probes*")]:
        command = [sys.executable, "-m", "prescient_fast.train", *arguments(data, tmp_path)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not any((tmp_path / "work/seed-0").glob(stage)):
                time.sleep(0.005)
            process.send_signal(how)
        assert process.returncode == -how
    assert train(data, tmp_path) == 0
    assert_same_run(tmp_path, finished)


def test_a_finished_run_is_not_repeated_even_if_its_text_has_moved(data, finished, tmp_path, monkeypatch):
    out, moved = shutil.copytree(finished, tmp_path / "out"), shutil.copytree(data, tmp_path / "moved")
    monkeypatch.setattr("prescient_fast.study.run.whole_study", lambda *_, **__: pytest.fail())
    assert train(moved, out) == 0


def test_other_settings_other_text_and_a_second_run_are_refused(data, finished, tmp_path, capsys):
    out, other = (
        shutil.copytree(finished, tmp_path / "out"),
        write_corpus(tmp_path / "other", lines=(200, 30, 31)),
    )
    before = files_of(out)
    assert train(data, out, "--epochs", 2) == train(other, out) == 1
    with FileLock(out / ".lock"):
        assert train(data, out) == 1
    settings, text, second = capsys.readouterr().err.splitlines()
    assert (
        "recipe.epochs is 1.0, not 2.0" in settings
        and "test text" in text
        and "another run is using" in second
    )
    assert files_of(out) == before


@pytest.mark.parametrize("name", ["notes.txt", "results.json", "run.json", "video.partial"])
def test_a_folder_that_is_not_ours_is_left_alone(data, tmp_path, name):
    (tmp_path / name).write_text('{"format": 1}')
    assert train(data, tmp_path) == train(data, tmp_path / name) == 1
    assert files_of(tmp_path) == {Path(name): b'{"format": 1}'}


def test_overwrite_replaces_another_run_but_no_input_and_nothing_else(data, finished, tmp_path, capsys):
    out = shutil.copytree(finished, tmp_path / "out")
    (out / "models/notes.txt").write_text("mine")
    before = files_of(out)
    assert train(data, out, "--overwrite", "--base", out / "models/base") == 1
    assert "is an input" in capsys.readouterr().err and files_of(out) == before
    assert train(data, out, "--overwrite", "--no-controls", "--seed", 1) == 0
    assert {path.parts[1] for path in models_of(out)} == {
        row["model"] for row in findings(out, 1)["language_models"]
    }
    assert not (out / "seeds/0/findings.json").exists() and (out / "models/notes.txt").read_text() == "mine"


def test_a_run_stopped_once_its_models_are_saved_resumes(data, finished, tmp_path, monkeypatch):
    def stop_at_the_findings(path, content):
        if path.name == "findings.json":
            (tmp_path / "models/.models.12345678.partial/draft").mkdir(parents=True)  # as a kill leaves it
            raise KeyboardInterrupt
        write_json(path, content)

    with monkeypatch.context() as patch:
        patch.setattr("prescient_fast.study.folder.write_json", stop_at_the_findings)
        assert train(data, tmp_path) == 130
    assert train(data, tmp_path) == 0
    assert_same_run(tmp_path, finished)


def test_a_base_that_diverges_to_a_finite_loss_stops_the_run(data, tmp_path, capsys):
    assert train(data, tmp_path, changes={"recipe.embedding_rate": 100.0}) == 1
    assert "diverged" in capsys.readouterr().err and not (tmp_path / "results.json").exists()


def test_a_loss_that_turns_non_finite_keeps_the_last_good_checkpoint(
    data, finished, tmp_path, monkeypatch, capsys
):
    forward, steps = NextWord.forward, itertools.count(1)

    def spoil_the_tenth_gradient(
        self, window, state
    ):  # the last before a checkpoint; its loss is still finite
        losses = forward(self, window, state)
        return (
            losses._replace(total=losses.total * torch.nan) if self.training and next(steps) == 10 else losses
        )

    with monkeypatch.context() as patch:
        patch.setattr(NextWord, "forward", spoil_the_tenth_gradient)
        assert train(data, tmp_path) == 1
    assert "base had diverged by step 10" in capsys.readouterr().err
    assert train(data, tmp_path) == 0
    assert "Resuming base from step 5." in capsys.readouterr().out
    assert_same_run(tmp_path, finished)


def test_running_out_of_memory_names_a_setting_and_frees_the_folder(data, tmp_path, capsys):
    assert train(data, tmp_path, changes={"model.hidden_sizes": [2**24, 8], "model.embedding_size": 8}) == 1
    assert "out of memory: lower recipe.batch_size" in capsys.readouterr().err
    assert train(data, tmp_path) == 0


def test_a_run_of_format_1_is_taken_up_where_it_stopped(tmp_path, capsys):
    out = shutil.copytree(FORMAT_1 / "run", tmp_path / "out")
    assert train(FORMAT_1 / "text", out, "--config", FORMAT_1 / "settings.toml", "--seeds", 2) == 0
    said = capsys.readouterr().out
    assert "Seed 0 is already finished" in said and "Resuming probes from step 5" in said
    stored = min(checkpoint.read(FORMAT_1 / "run/work/seed-1/base.safetensors").facts["held_out"])
    assert findings(out, 1)["language_models"][0]["valid"] == pytest.approx(math.exp(stored), rel=1e-5)
