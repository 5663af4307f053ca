"""The commands as users meet them: their files, their output and their errors."""

import csv
import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from prescient_fast.analysis import scoring, surprisal
from prescient_fast.cli import main

CLEAN = "item,sentence,note\n1,The cat,a\n"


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
    table = pd.read_csv(io.StringIO(printed.out), sep="\t")
    assert list(table)[:4] == ["sentence_id", "token_id", "token", "surprisal"]
    assert list(table.token) == ['"', "=", "cat", "<eos>", "<unk>", ".", "<eos>"]
    wanted = scoring.score(model_folder, lines, future=True, entropy=True, silence={2: [0, 1, 2, 3, 5]})
    for name in ("surprisal", "entropy", "surprisal_1", "unknown"):
        np.testing.assert_allclose(table[name], wanted[name], atol=1e-4)
    assert printed.err == f"7 tokens, 1 unknown; perplexity {2 ** wanted['surprisal'].mean():.2f}\n"


def test_a_csv_for_spreadsheets_holds_no_formula_and_loses_no_column(run, write, model_folder, tmp_path):
    table = write("word,text,=sum,n\n=1+1,= well-known,@x,-1.5\n")
    run("score", model_folder, table, "--column", "text", "--out", tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert header[-3:] == ["input_word", "'=sum", "n"]
    assert rows[0][-3:] == ["'=1+1", "'@x", "-1.5"]
    assert not any(cell.startswith(("=", "@", "+", "-")) for row in rows for cell in row[:-1])


@pytest.mark.parametrize("name", ["out.csv.gz", "out.tsv.xz", "out.CSV", "out.tsv"])
def test_an_output_holds_what_its_name_says(run, scored, write, model_folder, tmp_path, name):
    text, out = write("cat dog\n", "a.txt"), tmp_path / name
    run("score", model_folder, text, "--out", out)
    pd.testing.assert_frame_equal(pd.read_csv(out, sep="\t" if "tsv" in name else ","), scored(text))


def test_only_the_same_scores_are_replaced(run, refusal, write, model_folder):
    command, out = ("score", model_folder, write("cat\n", "a.txt"), "--out"), write("mine", "out.tsv")
    assert "--overwrite" in refusal(*command, out)
    assert "is an input" in refusal(*command, model_folder / "vocab.txt", "--overwrite")
    assert out.read_text() == "mine"
    run(*command, out, "--overwrite")
    run(*command, out)
    for options in (["--per", "word"], ["--silence", "1:0"]):
        assert "other inputs" in refusal(*command, out, *options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score MODEL table.csv", "--column; line 1 has 'item', 'sentence', 'note'"),
        ("score MODEL missing.txt", "missing.txt"),
        ("score MODEL a.txt --out a.txt", "is an input"),
        ("score MODEL a.txt --out a.xlsx", "name a .csv or a .tsv"),
        ("score MODEL table.csv --column item --column sentence", "--column was given 2 times"),
        ("score MODEL a.txt --plot a.png", "--group-by"),
        ("score MODEL a.txt --intervene units=3", "needs a layer"),
        ("score MODEL a.txt --intervene layer=2,at=cat", "settings such as"),
        ("score MODEL a.txt --intervene layer=2,at=9", "nowhere in the text"),
        ("score MODEL a.txt --silence 7", "a layer and its units"),
        ("score MODEL a.txt --device tpu", "no device 'tpu'"),
        ("score MODEL a.txt --batch-size 0", "--batch-size"),
        ("score MODEL a.txt --entropi", "--entropy"),
        ("score . a.txt", "not a saved model"),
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

    monkeypatch.setattr(surprisal.Scorer, "_measure", interrupt)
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
