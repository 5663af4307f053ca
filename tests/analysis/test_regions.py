"""Tables with a word or a region on each row."""

import math
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from prescient_fast.analysis.region_plot import RegionPlot
from prescient_fast.analysis.scoring import score
from prescient_fast.analysis.stimuli import read_stimuli
from prescient_fast.errors import UserError
from tests.analysis.models import WORDS, ids_of, stock_bits, tiny_model

REGIONS = pd.DataFrame(
    [
        (1, "a", "subject", "The cat's dog"),
        (1, "b", "subject", "The dog"),
        (1, "a", "verb", None),
        (1, "b", "verb", "sat"),
        (1, "a", "end", "ran well."),
        (1, "b", "end", "zebra."),
    ],
    columns=["item", "condition", "region", "text"],
    index=list("uvwxyz"),
).astype({"condition": "category"})
GROUPED = {"column": "text", "group_by": ["item", "condition"]}
SENTENCES = ["The cat's dog ran well.", "The dog sat zebra."]
BY_WORD = "story,zone,word\n" + "".join(
    f"{story},{zone},{word}\n" for story in (1, 2) for zone, word in enumerate(["The", "cat", "sat."], 1)
)


def test_each_row_costs_its_tokens_in_the_context_of_its_group(device):
    model = tiny_model("A").to(device)
    rows = score(model, REGIONS, entropy=True, future=True, **GROUPED)
    pd.testing.assert_frame_equal(rows[list(REGIONS)], REGIONS)
    first, second = ids_of(["The cat 's dog ran well ."]), ids_of(["The dog sat <unk> ."])
    spans = [(first, 0, 4), (second, 0, 2), (first, 4, 4), (second, 2, 3), (first, 4, 7), (second, 3, 5)]
    for row, (ids, start, stop) in zip(rows.itertuples(), spans, strict=True):
        bits, tokens = stock_bits(model, ids), range(start, stop)
        wanted = [sum(bits[n][t - n, ids[t]] if t >= n else math.nan for t in tokens) for n in (0, 1, 3)]
        wanted.append((bits[0] * 2 ** -bits[0])[start:stop].sum())
        np.testing.assert_allclose(
            [row.surprisal, row.surprisal_1, row.surprisal_3, row.entropy], wanted, atol=1e-4
        )
    assert (list(rows.tokens), list(rows.unknown)) == ([4, 2, 0, 1, 3, 2], [0, 0, 0, 0, 0, 1])
    assert list(rows.length) == [11, 6, 0, 3, 8, 6]


@pytest.mark.parametrize("per", ["token", "word", "sentence"])
def test_a_group_is_scored_as_its_sentence(per):
    table, plain = score(tiny_model(), REGIONS, per=per, **GROUPED), score(tiny_model(), SENTENCES, per=per)
    pd.testing.assert_frame_equal(table[list(plain)], pd.DataFrame(plain))
    assert list(table)[len(plain) :] == ["item", "condition", "region"][: 2 if per == "sentence" else 3]
    assert list(table.condition) == list(np.array(["a", "b"])[table.sentence_id - 1])
    if per == "token":
        assert list(table.region.isna()) == list(table.token == "<eos>")
    if per == "word":
        assert list(table.region) == ["subject"] * 3 + ["end"] * 2 + ["subject"] * 2 + ["verb", "end"]


def test_eos_adds_to_its_sentence_and_to_no_word():
    tokens, words, sentence = (
        score(tiny_model(), "cat's dog <eos>", per=per) for per in ("token", "word", "sentence")
    )
    bits = tokens["surprisal"]
    assert (words["word"], sentence["sentence"]) == (["cat's", "dog"], ["cat's dog"])
    np.testing.assert_allclose(
        [*words["surprisal"], *sentence["surprisal"]], [bits[:2].sum(), bits[2], bits.sum()]
    )


def test_log_frequency_comes_from_the_models_counts():
    model = tiny_model()
    assert "log_frequency" not in score(model, "cat", per="word")
    model.vocabulary.counts = [
        {"cat": 7, ".": 3, "The": 7}.get(word, 0) for word in WORDS
    ]  # with one each, 32
    np.testing.assert_allclose(
        score(model, "cat dog cat. zebra", per="word")["log_frequency"], [-2, -5, -5, np.nan]
    )


def test_the_command_gives_what_python_does(scored, write, model_folder):
    options = ("--column", "Text", "--group-by", "item", "--group-by", "condition", "--future")
    printed = scored(write(REGIONS.to_csv(index=False)), *options)
    wanted = score(model_folder, REGIONS, future=True, **GROUPED).reset_index(drop=True)
    pd.testing.assert_frame_equal(printed, wanted.astype({"condition": str}), atol=1e-4)


def test_the_users_columns_survive_beside_ours():
    table = {"text": ["cat dog"], "length": [1], "input_length": [2]}
    rows = score(tiny_model(), table, column="text", per="row")
    assert [rows[name][0] for name in ("length", "input_input_length", "input_length")] == [6, 1, 2]


@pytest.mark.parametrize(
    ("content", "column", "advice"),
    [
        (BY_WORD, "word", "--group-by story"),
        (
            pd.concat([REGIONS, REGIONS.assign(item=2)]).to_csv(index=False),
            "text",
            "--group-by item,condition",
        ),
        ("word\nThe\ncat\nsat\n", "word", "--group-by ''"),
        (
            REGIONS.sort_values("condition").drop(columns="region").to_csv(index=False),
            "text",
            "--group-by condition",
        ),
        ("n,region,text\n1,1,the cat\n1,2,sat\n2,1,the dog\n2,2,ran\n", "text", "--group-by n"),
    ],
)
def test_rows_that_are_fragments_are_refused_with_the_command_to_use(
    refusal, scored, write, model_folder, content, column, advice
):
    arguments = (write(content), "--column", column)
    assert f"--column {column} {advice};" in refusal("score", model_folder, *arguments)
    assert len(scored(*arguments, *shlex.split(advice))) == content.count("\n") - 1
    assert "token" in scored(*arguments, "--per", "token")


@pytest.mark.parametrize(
    "texts",
    [["The cat sat.", "Dogs ran.", "It sat."], ["the cat sat", "dogs ran", "it sat"], ["猫在垫子上睡觉"] * 3],
)
def test_short_sentences_are_not_taken_for_fragments(texts):
    assert read_stimuli({"item": [1, 1, 1], "text": texts}, "text").sentences == texts


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (REGIONS, {}, "column=; it has 'item'"),
        (REGIONS, {"column": "text"}, "a region on each row"),
        (REGIONS, {"column": "text", "group_by": "item,cond"}, "no column 'cond'"),
        (REGIONS, {"column": "text", "group_by": "text"}, "is the text"),
        (REGIONS.assign(item=[1, 1, None, 1, 1, 1]), GROUPED, "row 3 of the table has no 'item'"),
        (REGIONS.assign(condition=list("ababAb")), GROUPED, "row 5 of the table has 'A' in 'condition'"),
        (REGIONS, {"column": "text", "group_by": "item"}, "use --group-by item,condition"),
        (REGIONS, {**GROUPED, "plot": "plot.xlsx"}, r"\.png"),
    ],
)
def test_bad_requests_name_their_cause(table, options, cause):
    with pytest.raises(UserError, match=cause):
        score(tiny_model(), table, **options)


def test_the_plot_shows_means_and_intervals_over_items(tmp_path):
    table = pd.concat([REGIONS.assign(item=item) for item in range(3)])
    table = pd.concat([table.assign(subject=subject) for subject in "st"])
    rows = read_stimuli(table, "text", "subject,condition,item").rows
    bits = np.tile(np.random.default_rng(0).random(18), 2)
    plot = RegionPlot(rows, tmp_path / "plot.png")
    lines = plot.means(bits, table.text.notna().to_numpy())
    assert (plot.order, list(lines)) == (["subject", "verb", "end"], ["a", "b"])
    mean, half = lines["b"][:, 2]
    interval = stats.ttest_1samp(bits[5:18:6], 0).confidence_interval()
    np.testing.assert_allclose([mean - half, mean + half], interval)
    assert np.isnan(lines["a"][:, 1]).all()


def test_a_plots_labels_stay_text_and_no_other_file_is_replaced(tmp_path):
    table, path = REGIONS.assign(condition=[r"$\oops$", "_b"] * 3), tmp_path / "plot.svg"
    score(tiny_model(), table, plot=path, **GROUPED)
    assert "oops" in path.read_text() and "_b" in path.read_text()
    with pytest.raises(UserError, match="other inputs"):
        score(tiny_model(), REGIONS, plot=path, **GROUPED)


def test_rows_out_of_reading_order_are_refused_unless_their_numbers_restart():
    words = pd.DataFrame({"item": 1, "Zone": [1, 10, 2], "word": ["The", "ran", "dog"]})
    with pytest.raises(UserError, match="row 3 of the table has 2 in 'Zone', after 10"):
        score(tiny_model(), words, column="word", group_by="item")
    assert len(score(tiny_model(), words.assign(Zone=[1, 2, 1]), column="word", group_by="item")) == 3


def test_whole_numbers_stay_whole_beside_the_end_of_a_text():
    words = pd.DataFrame({"item": 1, "id": [2**60, 2**60 + 1], "word": ["The", "dog"]})
    ids = score(tiny_model(), words, column="word", group_by="item", per="token")["id"]
    assert ids.dropna().tolist() == [2**60, 2**60 + 1] and ids.isna().tolist() == [False, False, True]
