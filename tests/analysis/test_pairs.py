import io
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from prescient_fast import pairs
from prescient_fast.errors import UserError
from tests.analysis.models import ids_of, random_lines, stock_bits, tiny_model

LINES = random_lines([4] * 40)
PAIRS = pd.DataFrame(
    {
        "good": [f"The cat {line}" for line in LINES[:20]],
        "bad": [f"The cat {line}" for line in LINES[20:]],
        "kind": ["y", "x"] * 10,
    }
)


def test_accuracy_and_its_interval_follow_from_fp64_sentence_totals(device):
    model = tiny_model("B").to(device)
    accuracy, rows = pairs(model, PAIRS, good="good", bad="bad", by="kind")
    for name in ("good", "bad"):
        sentences = [ids_of([line]) for line in PAIRS[name]]
        wanted = [stock_bits(model, ids)[0][range(len(ids)), ids].sum() for ids in sentences]
        np.testing.assert_allclose(rows[name], wanted, atol=1e-4)
    assert list(rows) == ["input_good", "input_bad", "kind", "good", "bad", "correct", "unknown"]
    assert list(rows.correct) == list(rows.good < rows.bad)
    assert list(accuracy.group) == ["overall", "y", "x"]
    for row, hits in zip(
        accuracy.itertuples(), (rows.correct, rows.correct[::2], rows.correct[1::2]), strict=True
    ):
        interval = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
        np.testing.assert_allclose([row.accuracy, row.low, row.high], [hits.mean(), *interval], atol=1e-6)


def test_a_tie_is_not_correct_and_unknown_words_win_nothing(run, write, model_folder, tmp_path):
    table = pd.DataFrame(
        [
            ("cat sat.", "cat sat .", "tie"),
            ("cat xyzzy", "cat sat sat sat sat", "nonsense"),
            ("zebra ran", "okapi ran", "nonsense"),
            ("zebra ran", "ran ran ran ran ran zebra", "shared"),
        ],
        columns=["sentence_good", "sentence_bad", "UID"],
    )
    blimp = write(table.to_json(orient="records", lines=True), "blimp.jsonl")
    printed = run("pairs", model_folder, blimp, "--by", "uid", "--out", tmp_path / "out.tsv")
    accuracy = pd.read_csv(io.StringIO(printed.out), sep="\t")
    np.testing.assert_array_equal(accuracy.accuracy, [0.5, 0, np.nan, 1])
    assert (list(accuracy.pairs), list(accuracy.unknown)) == ([2, 1, 0, 1], [2, 0, 2, 0])
    assert "left out 2 of 4 pairs" in printed.err
    saved = pd.read_csv(tmp_path / "out.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert list(saved.correct) == ["0", "", "", "1"]
    assert run("pairs", model_folder, write(table.to_csv(index=False)), "--by", "UID") == printed


def test_a_terminal_gets_a_table_in_which_labels_stay_text(run, write, model_folder, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    table = write("sentence_good,sentence_bad,kind\ncat,cat,[/b]\x1b[2J\n")
    printed = run("pairs", model_folder, table, "--by", "kind").out
    assert "0.0% to 79.3%" in printed and r"[/b]\x1b[2J" in printed


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (PAIRS, {}, "no column 'sentence_good'; it has 'good'"),
        (PAIRS, {"good": "good", "bad": "Good"}, "both name"),
        ({"a": ["cat", "dog"], "b": ["cat", ""]}, {"good": "a", "bad": "b"}, "row 2 of the table has no 'b'"),
        (["cat"], {}, "needs a table"),
    ],
)
def test_bad_requests_name_their_cause(table, options, cause):
    with pytest.raises(UserError, match=cause):
        pairs(tiny_model(), table, **options)


def test_unknown_words_that_swap_places_leave_a_pair_out():
    table = {"sentence_good": ["zebra ran okapi"], "sentence_bad": ["okapi ran zebra"]}
    assert pairs(tiny_model(), table).pairs["unknown"].tolist() == [1]
