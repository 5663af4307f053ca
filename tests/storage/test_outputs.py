import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import prescient_fast
from prescient_fast.errors import UserError
from prescient_fast.files import files_in, write_text
from prescient_fast.outputs import RECORD, Job, output_file, output_folder, written_by

JOB = Job("score", ["model", "text.txt", None], {"entropy": False})


@pytest.fixture(autouse=True)
def inputs(own_cache_and_folder):
    write_text(Path("model/vocab.txt"), "words")
    write_text(Path("text.txt"), "text")


def as_file(path, text, job=JOB, overwrite=False):
    with output_file(path, job, overwrite) as draft:
        draft.write_text(text)  # None fails here, so it shows that a refusal comes before the work


def in_folder(path, text, job=JOB, overwrite=False):
    with output_folder(Path(path).parent, job, [Path(path).name], overwrite) as draft:
        (draft / Path(path).name).write_text(text)


either = pytest.mark.parametrize("write", [as_file, in_folder])


@either
@pytest.mark.parametrize("out", ["a.csv", "new/er/a.csv", "model/a.csv"])
def test_the_same_job_replaces_its_file_and_keeps_its_permissions(write, out):
    write(out, "old")
    Path(out).chmod(0o640)
    write(out, "new")
    assert (Path(out).read_text(), Path(out).stat().st_mode & 0o777) == ("new", 0o640)
    record = {str(Path(out).with_name(RECORD))} if write is in_folder else set()
    assert set(files_in(Path())) == {"model/vocab.txt", "text.txt", out} | record


@either
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: replace(JOB, command="pairs"), "has no record"),
        (lambda: replace(JOB, options={"entropy": True}), "other inputs or options"),
        (lambda: write_text(Path("text.txt"), "next"), "other inputs"),
        (lambda: write_text(Path("model/vocab.txt"), "sword"), "other inputs"),
        (lambda: write_text(Path("a.csv"), "odd"), "has changed since"),
    ],
)
def test_anything_else_needs_overwrite(write, change, cause):
    write("a.csv", "old")
    job = change() or JOB
    with pytest.raises(UserError, match=rf"a\.csv .*{cause}.*--overwrite"):
        write("a.csv", None, job)
    write("a.csv", "new", job, overwrite=True)
    write("a.csv", "newer", job)
    assert Path("a.csv").read_text() == "newer"


@either
@pytest.mark.parametrize("out", ["text.txt", "model/vocab.txt", "soft", "hard", "linked/vocab.txt", "read"])
def test_an_input_is_never_replaced(write, out):
    Path("soft").symlink_to("model/vocab.txt")
    Path("hard").hardlink_to("text.txt")
    Path("linked").symlink_to("model")
    Path("read").touch()
    with pytest.raises(UserError, match=f"{out} is an input"):
        write(out, None, replace(JOB, reads=["read"]), overwrite=True)
    assert not list(Path().rglob("*.partial"))


def test_a_file_that_appears_during_the_work_is_kept():
    with pytest.raises(UserError, match="no record"), output_folder(".", JOB) as draft:
        (draft / "a").write_text("ours")
        Path("a").write_text("theirs")
    assert Path("a").read_text() == "theirs"


def test_a_folder_keeps_other_files_drops_stale_ones_and_may_move():
    in_folder("out/stale", "")
    Path("out/notes").write_text("mine")
    shutil.move("out", "moved")
    with output_folder("moved", JOB, ["stale"]) as draft:
        write_text(draft / "tables/a", "")
    assert files_in(Path("moved")) == [RECORD, "notes", "tables/a"]


def test_only_unedited_files_are_a_commands_own():
    for name in ("kept", "edited", "deleted"):
        in_folder(f"out/{name}", "")
    Path("out/edited").write_text("mine")
    Path("out/deleted").unlink()
    assert (written_by(Path("out"), "score"), written_by(Path("out"), "pairs")) == (["kept"], [])


def test_a_cache_that_cannot_be_written_costs_no_result(monkeypatch):
    monkeypatch.setenv("PRESCIENT_CACHE", "text.txt")
    as_file("a.csv", "result")
    assert Path("a.csv").read_text() == "result"


def test_a_second_writer_leaves_the_draft_of_the_first_alone():
    with output_folder("out", JOB) as draft:
        (draft / "a").touch()
        in_folder("out/b", "")
    assert files_in(Path("out")) == [RECORD, "a", "b"]


KILLED = """import os, sys
from prescient_fast.outputs import Job, output_file, output_folder

def write(text):
    with output_file("a.csv", Job("score")) as draft:
        draft.write_text(text)
    with output_folder("out", Job("extract"), ["a", "b"]) as draft:
        for name in "ab":
            (draft / name).write_text(text)

def killed_at(last):
    if os.fork():
        return os.wait()[1] != 0
    renames = iter(range(last))
    sys.addaudithook(lambda event, _: event == "os.rename" and next(renames, None) is None and os._exit(1))
    write("killed")
    os._exit(0)

import filelock, itertools, pathlib, shutil
for exists in (False, True):
    for last in itertools.count():
        if not exists:
            shutil.rmtree("out", ignore_errors=True)
        killed = killed_at(last)
        write(f"after {last}")
        assert pathlib.Path("out/b").read_text() == f"after {last}"
        assert not list(pathlib.Path().rglob("*.partial")), last
        if not killed:
            break
    assert last > 3
assert "torch" not in sys.modules
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_rename_is_mended_by_the_same_command():
    environment = os.environ | {"PYTHONPATH": str(Path(prescient_fast.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", KILLED], env=environment, check=True)
