import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prescient_fast.analysis import progress, reading, surprisal, tokens
from prescient_fast.analysis.scoring import score
from prescient_fast.corpus.tokenizer import Tokenizer
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from prescient_fast.model.config import Dropouts
from prescient_fast.ops import scoring
from tests.analysis.models import WORDS, ids_of, random_lines, stock_bits, tiny_model

LINES = random_lines([5, 1, 20, 2, 2, 17, 45, 3, 8])
LINES += [LINES[2], LINES[0] + " cat", " ".join(LINES[6].split()[:30]), LINES[0] + " cat dog"]  # they share
BITS = 1e-4  # the promise is 0.002


def expected(model, texts):
    """The columns for `texts`, each of which is some lines that are read as one sequence."""
    columns = {}
    for ids in map(ids_of, texts):
        for n, exact in stock_bits(model, ids).items():
            values = [exact[t - n, word].item() if t >= n else math.nan for t, word in enumerate(ids)]
            columns.setdefault(f"surprisal_{n}" if n else "surprisal", []).extend(values)
            if n == 0:
                columns.setdefault("entropy", []).extend((exact * 2**-exact).sum(1)[:-1].tolist())
    return columns


@pytest.mark.parametrize("kind", ["base", "A", "B"])
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("batch_size", "words"), [(1, 1000), (4, 1000), (None, 1000), (3, 12), (9, 1)])
def test_scores_match_stock_fp64_in_any_batches(monkeypatch, device, kind, continuous, batch_size, words):
    monkeypatch.setattr(tokens, "BLOCK_WORDS", 2 * words)
    monkeypatch.setitem(reading.BATCH_BYTES, device, 24 * (words - 1))
    monkeypatch.setitem(reading.WINDOW, device, 50)
    monkeypatch.setitem(reading.FREE_PADDING, device, 6)
    monkeypatch.setitem(reading.LEAST_SAVING, device, 0)
    monkeypatch.setitem(surprisal.CHUNK, device, 20)
    model = tiny_model(kind).to(device)
    options = {"continuous": continuous, "batch_size": batch_size, "future": kind != "base"}
    scores = score(model, LINES, entropy=batch_size != 4, **options)
    wanted = expected(model, [LINES] if continuous else [[line] for line in LINES])
    for name in set(wanted) - ({"entropy"} if batch_size == 4 else set()):
        np.testing.assert_allclose(scores[name], wanted[name], atol=BITS, rtol=0, err_msg=name)
    numbers = [(s, t) for s, line in enumerate(LINES, 1) for t in range(1, len(line.split()) + 2)]
    assert list(zip(scores["sentence_id"], scores["token_id"], strict=True)) == numbers
    assert list(scores["word_id"]) == list(scores["token_id"])


@given(
    least_saving=st.sampled_from([0, 3, 6]),
    lines=st.lists(st.lists(st.sampled_from(["cat", "dog"]), min_size=1, max_size=6), min_size=1),
)
def test_a_prefix_is_read_once_and_has_one_softmax(least_saving, lines):
    model, lines, read, scored = tiny_model(), list(map(" ".join, lines)), [], []
    model.layers[1].register_forward_hook(lambda _, inputs, __: read.append(inputs[0].shape[:2].numel()))

    def score_rows(x, *arguments, **options):
        scored.append(len(x))
        return scoring.score_rows(x, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(reading.FREE_PADDING, "cpu", 0)
        patch.setitem(reading.LEAST_SAVING, "cpu", least_saving)
        patch.setattr(surprisal, "score_rows", score_rows)
        scores = score(model, lines)
    prefixes = {tuple(line.split()[:n]) for line in lines for n in range(7)}
    assert sum(scored) == len(prefixes)
    assert least_saving or sum(read[1:]) == len(prefixes)  # the first call reads `<eos>` alone
    wanted = expected(model, [[line] for line in lines])["surprisal"]
    np.testing.assert_allclose(scores["surprisal"], wanted, atol=BITS)


def test_a_long_input_shows_its_progress(monkeypatch, capsys):
    score(tiny_model("A"), LINES)
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(progress.SECONDS, False, 0)
    count = len(score(tiny_model("A"), LINES, future=True)["token"])
    assert capsys.readouterr().err.splitlines()[-1] == f"{count} of {count} tokens read"


def test_half_precision_is_an_option_and_never_inherited(device):
    model = tiny_model("B").to(device)
    full = score(model, LINES)["surprisal"]
    assert 1e-4 < np.abs(score(model, LINES, half=True, future=True)["surprisal"] - full).mean() < 0.05
    model.train().dropouts = Dropouts(future=0.5, word=0.5)
    with torch.autocast(device, torch.bfloat16):
        np.testing.assert_array_equal(score(model, LINES)["surprisal"], full)
    assert all(module.training for module in model.modules())


def test_prose_is_split_as_the_corpus_was_and_named_as_typed():
    scores = score(tiny_model(), "The zebra’s well-known cat.")
    assert scores["token"] == ["The", "<unk>", "'s", "well", "@-@", "known", "cat", ".", "<eos>"]
    assert scores["word"] == ["The", "zebra", "’s", "well", "-", "known", "cat", ".", "<eos>"]
    assert list(scores["word_id"]) == [1, 2, 2, 3, 3, 3, 4, 4, 5]
    assert list(scores["unknown"]) == [0, 1, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("mode", ["prose", "spaces", "tokenised"])
def test_a_text_has_the_tokens_that_its_tokenizer_gives(mode):
    model, line = tiny_model(), "The 's @-@ cat's, ZEBRA <unk> dog " + "ran," * 20
    model.vocabulary = Vocabulary(WORDS, Tokenizer(mode, contractions="penn"))
    texts, typed = zip(*model.vocabulary.tokenize(line + " <eos>"), strict=True)
    scores = score(model, line)
    assert (scores["word"], scores["token"]) == (list(typed), [t if t in WORDS else "<unk>" for t in texts])


def test_words_can_be_kept_whole():
    assert score(tiny_model(), "zebra's cat.", tokenize="spaces")["word"] == ["zebra's", "cat.", "<eos>"]


def test_empty_lines_count_only_in_a_continuous_text():
    model, text = tiny_model(), "\ncat\n \ndog <eos>"
    assert list(score(model, text)["sentence_id"]) == [1, 1, 2, 2]
    assert score(model, text, continuous=True)["token"] == ["<eos>", "cat", "<eos>", "<eos>", "dog", "<eos>"]


def test_an_empty_string_keeps_its_number():
    model, lines = tiny_model(), ["", "cat", " ", "dog", ""]
    assert list(score(model, lines)["sentence_id"]) == [2, 2, 4, 4]
    assert list(score(model, lines, per="sentence")["tokens"]) == [0, 2, 0, 2, 0]


def test_a_string_is_text_and_a_path_is_a_file(tmp_path, model_folder):
    path = tmp_path / "lines.txt"
    path.write_text("cat sat\ndog\n")
    assert score(model_folder, path)["token"] == score(str(model_folder), "cat sat\ndog\n")["token"]
    with pytest.raises(UserError, match="names a file"):
        score(model_folder, str(path))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"future": True}, r"\+n word module"),
        ({"silence": {4: [0]}}, "no layer 4"),
        ({"silence": {2: [10]}}, "no unit 10"),
        ({"batch_size": 0}, "batch size"),
        ({"text": " \n"}, "empty"),
        ({"text": ["cat", None]}, "sentence 2 is not text"),
        ({"per": "region"}, "token, word, row, sentence"),
        ({"per": "row"}, "needs a table"),
        ({"group_by": "item"}, "needs a table"),
        ({"text": {"item": [1], "text": ["cat"]}}, "column=; it has 'item', 'text'"),
    ],
)
def test_bad_requests_name_their_cause(options, cause):
    with pytest.raises(UserError, match=cause):
        score(tiny_model(), **{"text": "cat", **options})


def test_an_unknown_word_is_an_error_where_there_is_no_unk():
    model = tiny_model()
    model.vocabulary = Vocabulary(word.replace("<unk>", "mat") for word in WORDS)
    assert not score(model, "cat mat")["unknown"].any()
    with pytest.raises(UserError, match="zebra"):
        score(model, "cat zebra")
