"""Interventions and hooks, through all four functions, against the equations written out in fp64."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import prune

from prescient_fast import Intervention, extract, generate, predict, score
from prescient_fast.analysis import reading
from prescient_fast.errors import UserError
from tests.analysis.models import WORDS, ids_of, tiny_model

LINES = ["The cat sat well , dog ran", "The cat sat dog", "dog sat well cat sat well", "cat"]
SOURCE, MEAN_OF, UNITS = "dog dog ran known", ["dog ran", "well known cat ."], [0, 3, 4]
CALLS = {
    "score": lambda model, **options: score(model, "cat sat", **options)["surprisal"].tolist(),
    "extract": lambda model, **options: extract(model, "cat sat", **options)["h3"].tolist(),
    "predict": lambda model, **options: predict(model, "cat sat", **options),
    "generate": lambda model, **options: generate(model, "cat sat", samples=20, length=5, **options),
}


@torch.no_grad()
def by_hand(model, line, state="both", values=lambda token_id: None):
    """The states and the bits of `line`, after `<eos>`. `values` gives an (h, c) for UNITS of layer 2."""
    model, ids = copy.deepcopy(model).to("cpu", torch.float64), ids_of([line])
    x, found = model.embedding[[WORDS.index("<eos>"), *ids]], {}
    for number, layer in enumerate(model.layers, 1):
        w_input, w_recurrent, *biases = layer.parameters()
        h = c = torch.zeros(layer.hidden_size, dtype=torch.float64)
        steps = []
        for token_id, row in enumerate(x):
            i, f, g, o = (w_input @ row + w_recurrent @ h + sum(biases)).chunk(4)
            c, new = f.sigmoid() * c + i.sigmoid() * g.tanh(), values(token_id) if number == 2 else None
            if new is not None and state != "h":
                c[UNITS] = new[1][UNITS]
            h = o.sigmoid() * c.tanh()
            if new is not None and state != "c":
                h[UNITS] = new[0][UNITS]
            steps.append(torch.stack([h, c, f.sigmoid()]))
        x = torch.stack(steps)[:, 0]
        found |= {
            f"{kind}{number}": rows[1:] for kind, rows in zip("hcf", torch.stack(steps, 1), strict=True)
        }
    bits = F.linear(x, model.embedding, model.output_bias).log_softmax(1) / -math.log(2)
    return found | {"surprisal": bits[range(len(ids)), ids], "bits": bits[1:]}


def case(model, kind, line):
    """An intervention's options, and the values that it gives each token of `line`."""
    zeros, words = torch.zeros(2, 10, dtype=torch.float64), line.split()
    if kind == "zero throughout":
        return {}, lambda _: zeros
    if kind == "zero at token ids":
        return {"at": [1, 3]}, dict.fromkeys([1, 3], zeros).get
    if kind == "mean throughout":
        mean = [torch.cat([by_hand(model, text)[name] for text in MEAN_OF]).mean(0) for name in ("h2", "c2")]
        return {"mean_of": MEAN_OF}, lambda _: mean
    source = by_hand(model, SOURCE)
    starts = [t for t in range(len(words)) if words[t : t + 2] == ["sat", "well"]]
    values = {t + 1 + k: (source["h2"][1 + k], source["c2"][1 + k]) for t in starts for k in range(2)}
    return {"at": "sat well", "source": SOURCE, "source_at": "dog ran"}, values.get


@pytest.mark.parametrize("state", ["h", "c", "both"])
@pytest.mark.parametrize("kind", ["zero throughout", "zero at token ids", "mean throughout", "source"])
def test_a_change_carries_into_later_steps_and_higher_layers(monkeypatch, device, kind, state):
    monkeypatch.setitem(reading.LEAST_SAVING, device, 0)
    if state == "c":
        monkeypatch.setitem(reading.BATCH_BYTES, device, 50)  # a batch ends inside a phrase
    model = tiny_model().to(device)
    before = copy.deepcopy(model.state_dict())
    change = Intervention(2, UNITS, state=state, **case(model, kind, "")[0])
    wanted = [by_hand(model, line, state, case(model, kind, line)[1]) for line in LINES]
    found = extract(model, LINES, states=["outputs", "cells", "gates"], interventions=change)
    found |= score(model, LINES, interventions=[change])
    for name in ("h1", "h2", "c2", "f2", "h3", "surprisal"):
        np.testing.assert_allclose(
            found[name], torch.cat([each[name] for each in wanted]), atol=1e-5, err_msg=name
        )
    best = [row.next[0].probability for row in predict(model, LINES[2], interventions=change)]
    np.testing.assert_allclose(best, 2 ** -wanted[2]["bits"].amin(1)[:-1], atol=1e-5)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["mean throughout", "source"])
def test_generation_draws_from_the_changed_model(device, kind):
    model, prompts = tiny_model().to(device), ["cat sat well", "sat well dog ran", "The"] * 10
    for weight in (model.embedding, model.layers[2].weight_ih_l0):
        weight.data *= 4  # so that layer 2 decides
    change = Intervention(2, UNITS, **case(model, kind, "")[0])
    texts = generate(model, prompts, length=4, past_eos=True, interventions=change)
    assert texts != generate(model, prompts, length=4, past_eos=True)
    uniforms = torch.rand(len(prompts), 4, generator=torch.Generator().manual_seed(0))
    for prompt, text, uniform in zip(prompts, texts, uniforms, strict=True):
        bits = by_hand(model, f"{prompt} {text}", "both", case(model, kind, prompt)[1])["bits"][-6:-2]
        drawn = ((2**-bits).cumsum(1) < 1 - uniform[:, None]).sum(1)
        assert [WORDS[word] for word in drawn] == text.split()


@pytest.mark.parametrize("pruned", [False, True])
def test_silence_is_the_simplest_case_and_needs_no_call_for_each_step(pruned):
    model, calls = tiny_model(), []
    wanted = by_hand(model, LINES[0], values=lambda _: torch.zeros(2, 10, dtype=torch.float64))["surprisal"]
    if pruned:
        prune.identity(model.layers[1], "weight_hh_l0")
    model.layers[1].register_forward_hook(lambda *_: calls.append(1))
    np.testing.assert_allclose(score(model, LINES[0], silence={2: UNITS})["surprisal"], wanted, atol=1e-5)
    assert pruned or len(calls) == 2


def test_an_unknown_word_in_a_phrase_is_no_other_unknown_word():
    model, lines = tiny_model(), ["zebra cat", "okapi cat"]
    bits = score(model, lines, interventions=Intervention(1, at="okapi"), per="sentence")["surprisal"]
    assert bits[0] == pytest.approx(score(model, lines, per="sentence")["surprisal"][0]) != bits[1]


def test_the_commands_take_the_same_settings(scored, write, model_folder):
    text, mean_of = write("\n".join(LINES), "a.txt"), write("\n".join(MEAN_OF), "mean.txt")
    settings = [
        f"layer=1, units='0-2', state='c', mean_of='{mean_of}'",
        f'layer=2, at=[2], source="{SOURCE}"',
    ]
    changes = [Intervention(1, [0, 1, 2], state="c", mean_of=MEAN_OF), Intervention(2, at=2, source=SOURCE)]
    printed = scored(text, *(f"--intervene={each}" for each in settings))
    np.testing.assert_allclose(
        printed.surprisal, score(model_folder, LINES, interventions=changes)["surprisal"], atol=1e-4
    )


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
class TestEveryFunction:
    def test_a_hook_on_a_layer_fires_and_its_result_is_used(self, call):
        model = tiny_model("B")
        clean = call(model)
        model.layers[1].register_forward_hook(lambda _, __, result: (result[0] * 0, result[1]))
        assert clean != call(model) == call(tiny_model("B"), silence={2: range(10)})

    def test_an_intervention_that_changes_nothing_is_an_error(self, call):
        with pytest.raises(UserError, match="nowhere in the text"):
            call(tiny_model(), interventions=Intervention(1, at="dog"))

    def test_inherited_precision_settings_stay_inherited(self, call, monkeypatch):
        monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
        call(tiny_model())
        torch.backends.fp32_precision = "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"state": "hc"}, "h, c or both"),
        ({"units": [1.5]}, "whole numbers"),
        ({"at": 0}, "count from 1"),
        ({"at": " "}, "at a phrase"),
        ({"source": "dog"}, "needs `at`"),
        ({"at": "cat", "source": "dog"}, "picks 0"),
        ({"at": "cat", "source": "dog ran", "source_at": [1, 2]}, "picks 2"),
        ({"at": 1, "source": "dog", "mean_of": "dog"}, "either"),
    ],
)
def test_bad_requests_name_their_cause(options, cause):
    with pytest.raises(UserError, match=cause):
        score(tiny_model(), "cat", interventions=Intervention(2, **options))
