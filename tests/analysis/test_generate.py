import numpy as np
import pytest
import torch

from prescient_fast.analysis import sampling
from prescient_fast.analysis.generation import generate
from prescient_fast.analysis.prediction import predict
from prescient_fast.analysis.sampling import Sampling
from prescient_fast.errors import UserError
from tests.analysis.models import WORDS, ids_of, random_lines, stock_bits, tiny_model
from tests.study.test_as_on_gpu import NoWaiting

PROMPTS = random_lines([3, 0, 7, 1, 3])


@pytest.mark.parametrize("kind", ["base", "A", "B"])
def test_greedy_takes_the_likeliest_word_after_prompts_of_any_length(device, kind):
    model = tiny_model(kind).to(device)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.mul_(0 if "bias" in name else 2)  # so that the context decides
    texts = generate(model, PROMPTS, length=6, temperature=0, past_eos=True)
    for prompt, text in zip(PROMPTS, texts, strict=True):
        ids = ids_of([f"{prompt} {text}"])[:-1]
        assert stock_bits(model, ids)[0].argmin(1)[-7:-1].tolist() == ids[-6:]
    assert len(set(texts)) > 1


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [2, 8, 0, 1, 5, 4]),
        ({"temperature": 0.5}, [4, 64, 0, 1, 25, 16]),
        ({"temperature": 1e-60}, [0, 1, 0, 0, 0, 0]),
        ({"top_k": 2}, [0, 8, 0, 0, 5, 0]),
        ({"top_k": 99}, [2, 8, 0, 1, 5, 4]),
        ({"top_p": 0.7}, [0, 8, 0, 0, 5, 4]),
        ({"top_p": 1e-9}, [0, 1, 0, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.7}, [0, 8, 0, 0, 5, 0]),
    ],
)
def test_words_are_drawn_in_proportion(device, options, weights):
    logits = torch.tensor([2.0, 8, 0, 1, 5, 4], device=device).log().expand(2000, 6)
    drawn = Sampling(**options).choose(logits, torch.arange(2000, device=device) / 2000)
    shares, wanted = drawn.bincount(minlength=6).cpu() / 2000, np.divide(weights, sum(weights))
    np.testing.assert_allclose(shares, wanted, atol=1e-3)
    assert not shares[wanted == 0].any()


def test_a_seed_fixes_the_text_whatever_the_batch(monkeypatch, device):
    model, options = tiny_model().to(device), {"length": 12, "samples": 2, "past_eos": True}
    global_state = torch.get_rng_state()
    texts = generate(model, PROMPTS, seed=3, **options)
    assert torch.equal(torch.get_rng_state(), global_state)
    assert len(set(texts)) == 10
    assert generate(model, PROMPTS, seed=4, **options) != texts
    monkeypatch.setattr(sampling, "BATCH", 3)
    assert generate(model, PROMPTS[:4], seed=3, **options) == texts[:8]


@pytest.mark.parametrize("kind", ["A", "B"])
def test_half_precision_draws_nearly_the_same_words(device, kind):
    model = tiny_model(kind).to(device)
    full, half = (
        generate(model, PROMPTS, length=2, samples=40, past_eos=True, half=half) for half in (False, True)
    )
    assert np.mean(np.array(full) == half) > 0.9


def test_a_step_could_be_replayed_from_a_graph(monkeypatch):
    def as_if_captured(step, changed):
        before = [tensor.clone() for tensor in changed]
        with NoWaiting():
            step()
        for tensor, value in zip(changed, before, strict=True):
            tensor.copy_(value)
        return step

    options = {"top_k": 9, "top_p": 0.9, "length": 9, "past_eos": True}
    texts = generate(tiny_model("B"), PROMPTS, **options)
    monkeypatch.setattr(sampling, "replayable", as_if_captured)
    assert generate(tiny_model("B"), PROMPTS, **options) == texts


def test_a_model_with_hooks_is_never_replayed_without_them(monkeypatch):
    """If this fails after an upgrade, torch has moved the private names in `Decoder.has_hooks`."""
    monkeypatch.setattr(sampling, "replayable", None)
    for register in ("register_forward_hook", "register_forward_pre_hook"):
        model, calls = tiny_model(), []
        getattr(model.layers[1], register)(lambda *_, calls=calls: calls.append(1))
        generate(model, "cat", length=5, past_eos=True)
        assert len(calls) == 5


def test_a_continuation_ends_with_its_line():
    model = tiny_model()
    longer = generate(model, PROMPTS, length=400, past_eos=True)
    assert generate(model, PROMPTS, length=400) == [text.partition("<eos>")[0].strip() for text in longer]
    assert {len(text.split()) for text in longer} == {400}


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_k": 0},
        {"top_p": 0},
        {"length": 10**9},
        {"seed": -1},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(UserError, match="must"):
        generate(tiny_model(), "cat", **options)


@pytest.mark.parametrize(("kind", "distances"), [("base", []), ("A", [1, 3]), ("B", [1])])
def test_predictions_are_the_likeliest_words_at_each_position(device, kind, distances):
    model = tiny_model(kind).to(device)
    rows = predict(model, "The zebra sat.", top=4)
    assert [(row.word, row.token) for row in rows] == [
        ("The", "The"),
        ("zebra", "<unk>"),
        ("sat", "sat"),
        (".", "."),
    ]
    bits = stock_bits(model, [WORDS.index(row.token) for row in rows])
    for position, row in enumerate(rows, 1):
        assert list(row.future) == distances
        for n, guesses in {0: row.next, **row.future}.items():
            best = (2 ** -bits[n][position]).topk(4)
            assert [guess.word for guess in guesses] == [WORDS[index] for index in best.indices]
            np.testing.assert_allclose([guess.probability for guess in guesses], best.values, atol=1e-5)


def test_a_lone_row_draws_the_same_words_every_time(device):
    logits, uniforms = torch.randn(1, 30_000, device=device), torch.rand(100, 1, device=device)
    first, second = (torch.cat([Sampling(top_p=0.9).choose(logits, u) for u in uniforms]) for _ in range(2))
    assert torch.equal(first, second) and len(first.unique()) > 90
