"""The commands as users meet them: their files, their output and their errors."""

import csv
import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from prescient_fast.analysis import scoring
from prescient_fast.cli import main

CLEAN = 'item,sentence,note\n1,"The cat , well",a;b\n2,"dog "" = ran",\n'
SAVED = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": 'item;sentence;note\n1;The cat , well;"a;b"\n2;"dog "" = ran";\n',
    "tabs": 'item\tsentence\tnote\n1\tThe cat , well\ta;b\n2\t"dog "" = ran"\t\n',
    "tabs without quoting": 'item\tsentence\tnote\n1\tThe cat , well\ta;b\n2\tdog " = ran',
    "empty rows": "\n,,\n" + CLEAN.replace("b\n", "b\n , ,\n\n") + ",,\n",
    "title": "Study 2, final,,\n\n" + CLEAN,
    "title that names the column": "Sentence\n" + CLEAN,
    "separator hint": "sep=,\n" + CLEAN,
    "letter case and spaces": CLEAN.replace(",sentence,", ", Sentence ,"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "line break in a cell": CLEAN.replace("The cat", "The\ncat"),
    "repeated header": CLEAN.replace("\n2", "\nitem,sentence,note\n2"),
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


def frame(printed):
    return pd.read_csv(io.StringIO(printed.out), sep="\t")


def test_score_prints_the_tsv_of_lm_zoo(run, write, model_folder):
    lines = ['" = cat', "zebra ."]
    printed = run(
        "score",
        model_folder,
        write("\n".join(lines), "a.txt"),
        "--future",
        "--entropy",
        "--silence",
        "2:0-3,5",
    )
    table = frame(printed)
    assert list(table)[:4] == ["sentence_id", "token_id", "token", "surprisal"]
    assert list(table.token) == ['"', "=", "cat", "<eos>", "<unk>", ".", "<eos>"]
    wanted = scoring.score(model_folder, lines, future=True, entropy=True, silence={2: [0, 1, 2, 3, 5]})
    for name in ("surprisal", "entropy", "surprisal_1", "unknown"):
        np.testing.assert_allclose(table[name], wanted[name], atol=1e-4)
    assert printed.err == f"7 tokens, 1 unknown; perplexity {2 ** wanted['surprisal'].mean():.2f}\n"


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_spreadsheets_save_them_score_like_the_clean_one(run, write, model_folder, form):
    clean = run("score", model_folder, write(CLEAN), "--column", "sentence")
    assert list(frame(clean)["item"]) == [1] * 5 + [2] * 5
    assert run("score", model_folder, write(SAVED[form]), "--column", "sentence") == clean


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text\ncat, text, dog\nran\n", "cat , text , dog <eos> ran <eos>"),
        ('text\tn\n" cat\t1\ndog "\t2\n', '" cat <eos> dog " <eos>'),
        ('text\tn\n"cat," dog\t1\n', '" cat , " dog <eos>'),
    ],
)
def test_commas_and_quotes_that_can_only_be_text_stay_text(run, write, model_folder, content, words):
    assert list(frame(run("score", model_folder, write(content), "--column", "text")).word) == words.split()


def test_a_csv_for_spreadsheets_holds_no_formula_and_loses_no_column(run, write, model_folder, tmp_path):
    table = write("word,text,=sum,n\n=1+1,= well-known,@x,-1.5\n")
    run("score", model_folder, table, "--column", "text", "--out", tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert header[-3:] == ["input_word", "'=sum", "n"]
    assert rows[0][-3:] == ["'=1+1", "'@x", "-1.5"]
    assert not any(cell.startswith(("=", "@", "+", "-")) for row in rows for cell in row[:-1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\nitem;sentence\n1;cat\n", "no column 'text'; line 2 has 'item', 'sentence'"),
        ("", "it is empty"),
        ("n,text\n", "no rows"),
        ("n,text\n1,cat, dog\n", "line 2: more cells"),
        ("n,text\n1,cat\n\n2,\n", "line 4: no 'text'"),
        ('n,text\n1,"cat\n2,dog\n', "line 2: unexpected end"),
        ("text,text\ncat,dog\n", "more than one column"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(refusal, write, model_folder, content, cause):
    assert cause in refusal("score", model_folder, write(content), "--column", "text")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score MODEL table.csv", "--column; line 1 has 'item', 'sentence', 'note'"),
        ("score MODEL missing.txt", "missing.txt"),
        ("score MODEL a.txt --out a.txt", "would overwrite"),
        ("score MODEL a.txt --silence 7", "a layer and its units"),
        ("score MODEL a.txt --device tpu", "no device 'tpu'"),
        ("score MODEL a.txt --batch-size 0", "--batch-size"),
        ("score MODEL a.txt --entropi", "--entropy"),
        ("score . a.txt", "not a saved model"),
        ("extract MODEL a.txt --out .", "another folder"),
        ("extract MODEL a.txt --out a.txt", "a.txt"),
        ("extract MODEL a.txt --out new --layers 2-1", "--layers"),
        ("predict MODEL", "TEXT"),
        ("generate MODEL cat --top-p 2", "top-p"),
        ("scour", "No such command"),
    ],
)
def test_a_mistake_gets_one_line(refusal, write, model_folder, monkeypatch, arguments, cause):
    monkeypatch.chdir(write(CLEAN).parent)
    text = write("cat\n", "a.txt")
    assert cause in refusal(*(model_folder if word == "MODEL" else word for word in arguments.split()))
    assert text.read_text() == "cat\n"


@pytest.mark.parametrize(("name", "cause"), [("model.safetensors", "damaged"), ("vocab.txt", "words, but")])
def test_a_damaged_model_gets_one_line(refusal, model_folder, tmp_path, name, cause):
    damaged = shutil.copytree(model_folder, tmp_path / "model")
    (damaged / name).write_bytes((damaged / name).read_bytes()[:-4])
    assert cause in refusal("predict", damaged, "cat")


def test_typed_text_stays_text_on_a_terminal(run, model_folder):
    table = run("predict", model_folder, "zebra [/bold] \x1b[2J").out
    assert "zebra (<unk>)" in table and "+1 word" in table and "bold" in table
    printed = run("generate", model_folder, "cat", "\x1b[2J", "--samples", "2", "--greedy", "--length", "3")
    assert [line.startswith("cat") for line in printed.out.splitlines()] == [True, True, False, False]
    assert "read as <unk>" in printed.err
    assert "\x1b" not in table + printed.out + printed.err


def test_ctrl_c_is_quiet_and_leaves_no_file(monkeypatch, capsys, write, model_folder, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(scoring.Scorer, "_measure", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(["score", str(model_folder), str(write("cat", "a.txt")), "--out", str(tmp_path / "out.tsv")])
    assert capsys.readouterr().err == ""
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_a_closed_pipe_is_quiet(write, model_folder):
    command = [
        sys.executable,
        "-m",
        "prescient_fast",
        "score",
        model_folder,
        write("cat dog\n" * 9000, "a.txt"),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"sentence_id")
        process.stdout.close()
        assert process.stderr.read() == b""
