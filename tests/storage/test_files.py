import errno

import pytest

from prescient_fast.errors import UserError
from prescient_fast.files import atomic_file, atomic_folder, read_json, write_json, write_text


def test_json_carries_its_format(tmp_path):
    write_json(tmp_path / "new/a.json", {"word": "é"})
    assert read_json(tmp_path / "new/a.json") == {"format": 1, "word": "é"}


def test_a_full_disk_keeps_the_old_file(tmp_path):
    write_text(tmp_path / "a", "old")
    with pytest.raises(UserError, match=r"cannot write .*a: No space"), atomic_file(tmp_path / "a") as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_gains_its_files_only_if_all_are_written(tmp_path):
    write_text(tmp_path / "model/old", "")
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / "model") as draft:
        (draft / "half").touch()
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "old"]
    with atomic_folder(tmp_path / "model") as draft:
        (draft / "new").touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "new", "old"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_text(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "text"


def test_a_file_does_not_replace_a_folder(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        write_text(tmp_path, "text")


def test_an_error_about_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="input"), atomic_file(tmp_path / "a"):
        (tmp_path / "input").read_text()
