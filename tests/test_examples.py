import runpy
from pathlib import Path

import pytest

import prescient_fast

EXAMPLES = Path(__file__).parents[1] / "examples"
anywhere = pytest.mark.parametrize("on", ["any", pytest.param("gpu", marks=pytest.mark.gpu)])


def run(name, on, capsys):
    names = runpy.run_path(str(EXAMPLES / name))
    assert type(names["model"].lstm) is prescient_fast.LSTM
    assert on != "gpu" or "lstm: portable" in capsys.readouterr().out
    return names


@anywhere
def test_the_tagger_learns(on, capsys):
    assert run("tagger.py", on, capsys)["accuracy"] > 0.97


@anywhere
def test_the_forecaster_learns(on, capsys):
    names = run("forecaster.py", on, capsys)
    assert names["error"] < names["naive_error"] / 5


def test_the_recurrent_ppo_learns_to_remember():
    train = runpy.run_path(str(EXAMPLES / "recurrent_ppo.py"))["train"]
    assert train(updates=12, longest=3) > 0.8  # 0.25 without memory
