"""The whole path with the kernels and the extension forced."""

import numpy as np
import pytest
import torch

from prescient_fast.analysis.extraction import extract
from prescient_fast.analysis.interventions import Intervention
from prescient_fast.analysis.scoring import score
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from tests.analysis.models import WORDS, ids_of, random_lines, stock_bits, stock_outputs, tiny_model
from tests.emulator import emulated_gpu


def test_the_kernels_give_the_states_that_torch_does(kernel_device, monkeypatch):
    model, lines = tiny_model().to(kernel_device), random_lines([2, 1])
    options = {"layers": [1], "states": ("outputs", "cells", "gates")}
    ours = extract(model, lines, **options)
    monkeypatch.setenv("PRESCIENT_BACKEND", "torch")
    for name, array in extract(model, lines, **options).items():
        np.testing.assert_allclose(ours[name], array, atol=2e-6, err_msg=name)


def test_the_kernels_score_shared_prefixes_and_changed_states_as_torch_does(kernel_device, monkeypatch):
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(6, (6,)), Vocabulary(WORDS)).to(kernel_device)
    model.embedding.data *= 20
    lines = ["cat sat", "cat ran well"]
    calls = [{"silence": {1: [0]}}, {"interventions": Intervention(1, at=1, state="c", source="dog")}]
    ours = [score(model, lines, entropy=True, **options) for options in calls]
    monkeypatch.setenv("PRESCIENT_BACKEND", "torch")
    for found, options in zip(ours, calls, strict=True):
        wanted = score(model, lines, entropy=True, **options)
        for name in ("surprisal", "entropy"):
            np.testing.assert_allclose(found[name], wanted[name], atol=1e-4)


def test_by_default_a_wide_layer_is_read_on_the_tensor_cores_at_full_precision():
    model, lines = LanguageModel(ModelConfig(6, (140, 6)), Vocabulary(WORDS)).eval(), random_lines([12])
    model.embedding.data *= 20
    with emulated_gpu(90) as gpu:
        states = extract(model, lines, layers=[1])["h1"]
    assert {"input_product", "portable_forward"} <= {launch.name for launch in gpu.launches}
    np.testing.assert_allclose(states, stock_outputs(model, ids_of(lines))[0][1:], atol=2e-7)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", "triton"])
def test_the_posters_model_keeps_the_promised_precision(monkeypatch, backend):
    model = LanguageModel(ModelConfig(), Vocabulary([*WORDS, *map(str, range(3000))])).eval()
    with torch.no_grad():
        model.embedding.mul_(30)  # logits as spread out as a trained model's
    lines = random_lines([30, 7, 100])
    ids = ids_of(lines)
    bits, states = stock_bits(model, ids)[0][range(len(ids)), ids], stock_outputs(model, ids)[1][1:]
    monkeypatch.setenv("PRESCIENT_BACKEND", backend)
    np.testing.assert_allclose(score(model.cuda(), lines, continuous=True)["surprisal"], bits, atol=0.002)
    np.testing.assert_allclose(extract(model, lines, continuous=True, layers=[2])["h2"], states, atol=1e-5)
