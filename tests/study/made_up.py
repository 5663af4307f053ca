"""Made-up corpora whose answers are known, and runs small enough to test."""

import json
import random
from pathlib import Path

import pytest
import torch

from prescient_fast.cli import main
from prescient_fast.corpus.dataset import load_corpus
from prescient_fast.study.building import build
from prescient_fast.study.configuration import load_settings
from prescient_fast.study.fitting import train_from_scratch
from prescient_fast.study.initial import initial_model
from prescient_fast.study.objective import Row
from prescient_fast.study.variants import BASE
from prescient_fast.training.checkpoint import Checkpoint

TINY = Path(__file__).with_name("tiny.toml")
KEYS = FILLERS = 4
NO_DROPOUT = {f"dropout.{name}": 0 for name in ("word", "input", "between", "output", "weight", "future")}


def keyed_line(draw):
    """`k2 f0 v2`: a key fixes the word two ahead of it, with a random one between."""
    keys = [draw.randrange(KEYS) for _ in range(5)]
    return " ".join(f"k{key} f{draw.randrange(FILLERS)} v{key}" for key in keys)


def random_line(draw):
    """Independent words. The line's end is drawn like any other, and words differ in frequency."""
    words = []
    while draw.random() > 0.1:
        words += draw.choices(["the", "of", ",", "7", "km", "May", "Ann", "ran"], [8, 4, 4, 2, 1, 1, 1, 1])
    return " ".join(words)


def write_corpus(folder, line=keyed_line, lines=(200, 30, 30)):
    draw = random.Random(0)
    folder.mkdir(parents=True)
    for split, count in zip(("train", "valid", "test"), lines, strict=True):
        (folder / f"{split}.txt").write_text("".join(line(draw) + "\n" for _ in range(count)))
    return folder


def arguments(data, out, *more, changes=None):
    assignments = [f"--set={key}={json.dumps(value)}" for key, value in (changes or {}).items()]
    return [str(part) for part in ["--config", TINY, "--data", data, "--out", out, *assignments, *more]]


def train(*args, **options):
    """Run the command in this process, and return its exit status."""
    with pytest.raises(SystemExit) as stopped:
        main(["train", *arguments(*args, **options)])
    return stopped.value.code


def findings(out, seed=0):
    """All that a seed found, but for its seconds, which no two runs share."""
    return json.loads((out / "seeds" / str(seed) / "findings.json").read_text())["run"] | {"seconds": None}


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def models_of(out):
    return {path.relative_to(out): path.read_bytes() for path in out.glob("models/*/*")}


def prepared(data, changes=None):
    """The corpus and the settings of a tiny run."""
    settings = load_settings("demo", TINY, {"corpus.data": str(data), **(changes or {})})
    return load_corpus(settings.corpus), settings


def trained_base(corpus, settings, device="cpu", variant=BASE):
    model = build(variant, initial_model(settings, corpus, torch.device(device)), None, settings)
    return train_from_scratch(Row(variant, model), corpus, settings, Checkpoint())


def stock_perplexity(model, text):
    """By torch's own modules in fp64, one token after another."""
    model, text = model.with_heads({}).cpu().double(), torch.tensor(text).long()
    x = model.embedding[torch.cat([torch.tensor([model.vocabulary.eos]), text[:-1]])]
    for layer in model.layers:
        stock = torch.nn.LSTM(layer.input_size, layer.hidden_size).double()
        stock.load_state_dict(layer.state_dict())
        x = stock(x)[0]
    return torch.nn.functional.cross_entropy(x @ model.output_weight.T + model.output_bias, text).exp().item()


def delayed_line(draw):
    """`k2 f0 f1 f1 f3 f0 v2`: a key says nothing of the next word, and fixes one that comes much later."""
    key = draw.randrange(KEYS)
    return " ".join([f"k{key}", *(f"f{draw.randrange(2)}" for _ in range(5)), f"v{key}"])


def chain_line(draw):
    """Each word depends on the last alone, so what predicts the next word is all that predicts later ones."""
    words = [0]
    while words[-1] != 7:
        words.append((words[-1] + draw.choice([1, 1, 1, 3])) % 8)
    return " ".join(f"w{word}" for word in words)
