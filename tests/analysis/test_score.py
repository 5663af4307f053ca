import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from prescient_fast.analysis import bits, reading, scoring
from prescient_fast.analysis.scoring import score
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from prescient_fast.model.config import Dropouts
from tests.analysis.models import WORDS, ids_of, random_lines, stock_bits, stock_steps, tiny_model

LINES = random_lines([5, 1, 40, 2, 2, 17, 90, 3, 8])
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
@pytest.mark.parametrize(
    ("batch_size", "batch_tokens"), [(1, 1000), (4, 1000), (1024, 1000), (3, 12), (9, 1)]
)
def test_scores_match_stock_fp64_in_any_batches(
    monkeypatch, device, kind, continuous, batch_size, batch_tokens
):
    monkeypatch.setitem(scoring.BATCH_TOKENS, device, batch_tokens)
    monkeypatch.setitem(reading.WINDOW, device, 50)
    monkeypatch.setitem(reading.FREE_PADDING, device, 6)
    model = tiny_model(kind).to(device)
    options = {"continuous": continuous, "batch_size": batch_size, "future": kind != "base"}
    scores = score(model, LINES, entropy=batch_size != 4, **options)
    wanted = expected(model, [LINES] if continuous else [[line] for line in LINES])
    for name in set(wanted) - ({"entropy"} if batch_size == 4 else set()):
        np.testing.assert_allclose(scores[name], wanted[name], atol=BITS, rtol=0, err_msg=name)
    numbers = [(s, t) for s, line in enumerate(LINES, 1) for t in range(1, len(line.split()) + 2)]
    assert list(zip(scores["sentence_id"], scores["token_id"], strict=True)) == numbers
    assert list(scores["word_id"]) == list(scores["token_id"])


def test_tiles_of_extreme_logits_add_up(monkeypatch, device):
    for name in ("CPU_TILE", "CUDA_TILE"):
        monkeypatch.setattr(bits, name, (7, 4))
    torch.manual_seed(0)
    x, weight = torch.randn(30, 5) * torch.logspace(-1, 2, 30)[:, None], torch.randn(23, 5)
    bias, targets = torch.randn(23).index_fill(0, torch.arange(9), -math.inf), torch.randint(8, 23, (30,))
    ours = bits.bits(*(tensor.to(device) for tensor in (x, weight, bias, targets)), entropy=True)
    log_p = F.linear(x.double(), weight.double(), bias.double()).log_softmax(1)
    exact = F.nll_loss(log_p, targets, reduction="none"), torch.special.entr(log_p.exp()).sum(1)
    for name, nats in zip(("surprisal", "entropy"), exact, strict=True):
        np.testing.assert_allclose(ours[name].cpu(), nats / math.log(2), atol=BITS, rtol=1e-6)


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


def test_an_already_tokenised_line_keeps_its_unknown_words_whole():
    assert score(tiny_model(), ["U.K. cat .", "U.K."])["word"][:6] == ["U.K.", "cat", ".", "<eos>", "U", "."]


def test_empty_lines_count_only_in_a_continuous_text():
    model, lines = tiny_model(), ["", "cat", " ", "dog <eos>"]
    assert list(score(model, lines)["sentence_id"]) == [1, 1, 2, 2]
    assert score(model, lines, continuous=True)["token"] == ["<eos>", "cat", "<eos>", "<eos>", "dog", "<eos>"]


def test_silenced_units_are_zero_inside_the_recurrence(device):
    model, silence, ids = tiny_model().to(device), {1: [0, 10], 3: [2]}, ids_of(LINES[:1])
    before = copy.deepcopy(model.state_dict())
    scores = score(model, LINES[:1], silence=silence)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    model = model.to("cpu", torch.float64).requires_grad_(False)
    x = model.embedding[[model.vocabulary.eos, *ids[:-1]]]
    for number, layer in enumerate(model.layers, 1):
        x = stock_steps(layer, x, silence.get(number, []))["h"]
    nats = F.cross_entropy(
        F.linear(x, model.embedding, model.output_bias), torch.tensor(ids), reduction="none"
    )
    np.testing.assert_allclose(scores["surprisal"], nats / math.log(2), atol=BITS)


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
