import bz2
import gzip
import lzma

import pytest

from prescient_fast.corpus import text
from prescient_fast.corpus.text import read_lines
from prescient_fast.errors import UserError

CLEAN = "café au lait\n\nsecond\u2028line\n"


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.txt", CLEAN.encode(), "utf-8"),
        ("a.txt", CLEAN.encode("utf-8-sig"), "utf-8"),
        ("a.txt", CLEAN.replace("\n", "\r\n").encode(), "utf-8"),
        ("a.txt", CLEAN.replace("\n", "\r").encode(), "utf-8"),
        ("a.txt", CLEAN[:-1].encode(), "utf-8"),
        ("a.txt", CLEAN.encode("utf-16"), "utf-16"),
        ("a.txt.GZ", gzip.compress(CLEAN.encode(), mtime=0), "utf-8"),
        ("a.txt.bz2", bz2.compress(CLEAN.encode()), "utf-8"),
        ("a.txt.xz", lzma.compress(CLEAN.encode()), "utf-8"),
    ],
    ids=["clean", "bom", "crlf", "cr", "unended", "utf-16", "gz", "bz2", "xz"],
)
def test_however_it_was_saved(tmp_path, monkeypatch, name, content, encoding):
    monkeypatch.setattr(text, "BLOCK", 5)
    (tmp_path / name).write_bytes(content)
    assert list(read_lines(tmp_path / name, encoding)) == ["café au lait", "", "second\u2028line"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "café".encode("cp1252"), r"a\.txt is not utf-8 text.*--encoding"),
        ("a.txt", "cafe".encode("utf-16-le"), r"a\.txt is not utf-8 text.*--encoding"),
        ("a.gz", gzip.compress(b"text", mtime=0)[:-6], r"cannot read .*a\.gz"),
        ("a.xz", b"plain text, despite its name", r"cannot read .*a\.xz"),
    ],
    ids=["cp1252", "utf-16", "cut short", "misnamed"],
)
def test_what_is_not_text_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        list(read_lines(tmp_path / name))


def test_a_missing_file_an_unknown_encoding_and_an_endless_line(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="No such file"):
        list(read_lines(tmp_path / "a.txt"))
    (tmp_path / "a.txt").write_text("word " * 100)
    with pytest.raises(UserError, match="not a known text encoding"):
        list(read_lines(tmp_path / "a.txt", "klingon"))
    monkeypatch.setattr(text, "BLOCK", 10)
    monkeypatch.setattr(text, "MAX_LINE", 100)
    with pytest.raises(UserError, match="more than 100 characters"):
        list(read_lines(tmp_path / "a.txt"))
