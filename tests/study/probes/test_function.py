"""`prescient_fast.probe`, on a text in which a key fixes the word two after it."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import prescient_fast
from prescient_fast.errors import UserError

KEYS, WORDS = 4, 12  # keys, fillers and values
TINY = {
    "recipe": {"batch_size": 16, "sequence_length": 9},
    "probes": {"steps": 2, "hidden_size": 16, "checks": 1, "distances": [1], "windows": [3], "context": 3},
    "evaluation": {"sampled_positions": 200, "samples": 64},
    "dropout.future": 0,
    "tuning.repeats": 1,
}
LEARNING = {"probes.steps": 100, "probes.rate": 0.05, "probes.embedding_rate": 0.05}


def text(triples, seed):
    keys, fillers = np.random.default_rng(seed).integers(KEYS, size=(2, triples))
    return np.stack([keys, KEYS + fillers, 2 * KEYS + keys], 1).flatten()


def states(tokens):
    """`memory` holds the last two words, `clock` only the place in a triple, and `logits` the true odds."""
    before, place = tokens.roll(1, 0).index_fill(0, torch.tensor(0), 0), F.one_hot(tokens // KEYS, 3).float()
    allowed = place.roll(1, 2).repeat_interleave(KEYS, 2)
    allowed = torch.where(place[..., 1:2] > 0, F.one_hot(2 * KEYS + before % KEYS, WORDS), allowed)
    memory = torch.cat([F.one_hot(tokens, WORDS), F.one_hot(before, WORDS)], 2).float()
    return {"memory": memory, "clock": place, "logits": 20 * allowed}


def probe(function=states, settings=None, **options):
    texts = {"train": text(2000, 0), "valid": torch.tensor(text(150, 1)), "test": text(150, 2).tolist()}
    arguments = {"output_weight": torch.eye(WORDS), "start": WORDS - 1, "context": 2} | texts | options
    return prescient_fast.probe(function, settings=TINY | (settings or {}), **arguments)


def test_it_finds_what_each_state_holds_and_leaves_the_users_random_state_alone():
    before = torch.get_rng_state()
    with torch.no_grad():
        results = probe(
            settings=LEARNING,
            next_word="logits",
            untrained=lambda tokens: {name: x * 0 + 1 for name, x in states(tokens).items()},
            words=[" the"] * 4 + [" 7"] * 4 + [" km"] * 3 + ["\n"],
        )
    assert torch.equal(torch.get_rng_state(), before)
    (run,), found = results["runs"], {row["source"]: row["test"] for row in results["future_words"]}
    knowing = KEYS ** (2 / 3)  # the key and the filler cannot be known
    expected = {"memory": knowing, "embedding": knowing, "clock": KEYS, "memory-untrained": 12, "unigram": 12}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.04)
    assert run["model"]["layers"] == ["memory", "clock", "logits"] and "memory-projected" in found
    sampled = {row["source"]: row["test"] for row in run["sampled_words"]}
    assert sampled["sampled"] == pytest.approx(sampled["memory"], rel=0.06)
    classes = {(row["source"], row["group"]): row for row in run["word_classes"]}
    assert (
        classes["memory", "unit"]["correct"]
        == classes["memory", "after a number"]["count"] - classes["memory", "punctuation"]["count"]
        > 90
    )


def test_the_function_gets_a_bounded_stretch_of_the_text_after_its_context():
    seen = []
    probe(lambda tokens: seen.append(tokens) or states(tokens), {"controls": False}, context=5)
    assert max(map(len, seen)) == 5 + 9
    read = torch.cat([tokens[5:, 0] for tokens in seen[-100:-50]])
    assert read.tolist() == [WORDS - 1, *text(150, 1)[:-1]]
    assert torch.equal(seen[-1][:5], seen[-2][-5:])


def test_out_gets_the_report_and_belongs_to_one_model(tmp_path):
    settings = {"controls": False, "seeds": 2}
    results = probe(settings=settings, out=tmp_path, name="<b>toy</b>")
    assert json.loads((tmp_path / "results.json").read_text())["future_words"] == results["future_words"]
    assert results["future_words"] == probe(settings=settings)["future_words"]
    page = (tmp_path / "report.html").read_text()
    assert "Table 2" in page and "Table 3" not in page and "<b>toy" not in page
    with pytest.raises(UserError, match="holds another run: its model is"):
        probe(
            lambda t: {name: -x for name, x in states(t).items()}, settings, out=tmp_path, name="<b>toy</b>"
        )


def one_hot(tokens):
    return F.one_hot(tokens, WORDS).float()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (one_hot, "must return tensors by name"),
        (lambda t: {"h": one_hot(t).transpose(0, 1)}, r"shape \(2, 11, 12\) for \(11, 2\) tokens"),
        (lambda t: {"h": one_hot(t)[-1]}, r"must be \(steps, batch, width\)"),
        (lambda t: {"h": one_hot(t).long()}, "must be a floating-point tensor"),
        (lambda t: {"h": one_hot(t).log()}, "NaN or infinity"),
        (lambda t: {"embedding": one_hot(t)}, "the name of a control"),
        (lambda t: {"h": F.dropout(one_hot(t))}, "eval mode"),
        (lambda t: {"h": one_hot(t).cumsum(1)}, "mixes the sequences"),
        (
            lambda t: {"ok": one_hot(t), "h": one_hot(t).flip(0).cumsum(0).flip(0)},
            "'h' of `states` looks ahead",
        ),
        (lambda t: {"h": one_hot(t) + 0.001 * one_hot(t.roll(-1, 0))}, "looks ahead"),
        (lambda t: {"h": one_hot(t) - one_hot(t).mean(0)}, "looks ahead"),
    ],
)
def test_a_function_that_would_mislead_is_refused(function, message):
    with pytest.raises(UserError, match=message):
        probe(function)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid": [[1, 2, 3]]}, "`valid` must be one sequence of token ids"),
        ({"valid": [[1, 2, 3], [4]]}, "`valid` must be one sequence of token ids"),
        ({"test": "some words"}, "`test` must be one sequence of token ids"),
        ({"train": [WORDS] * 1000}, "each from 0 to 11"),
        ({"test": [1, 2]}, "the test text is too short"),
        ({"output_weight": torch.ones(WORDS)}, "`output_weight` must be"),
        ({"words": ["a"]}, "one entry for each of 12"),
        ({"start": WORDS}, "`start` must be"),
        ({"next_word": "clock"}, "as wide as `output_weight`"),
        ({"untrained": lambda t: {"memory": one_hot(t)}}, "the names and widths"),
        ({"settings": {"probes.step": 3}}, "did you mean probes.steps"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(UserError, match=message):
        probe(**options)
