"""score, extract and generate beside stock PyTorch at the same precision, from text to results on the host.

The weights are random, and the words are drawn by Zipf's law. fp32 is strict: no TF32 on either side.
"""

import subprocess
import sys

import numpy as np
import pytest
import torch

from benchmarks.harness import BEST, DEVICE, ON_GPU, Contender, worst_error
from benchmarks.stock_analysis import StockModel
from prescient_fast import extract, generate, score
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import save
from prescient_fast.ops.precision import strict_fp32

CONFIG, WORDS = (ModelConfig(), 33278) if ON_GPU else (ModelConfig(64, (128, 128, 64)), 10000)
SHORT_LINES, LONG_TEXT, EXTRACTED = (
    (500_000, 50_000, 200_000) if ON_GPU else (20_000, 10_000, 20_000)
)  # tokens
COMMAND_SIZES = (100, 2_000_000 if ON_GPU else 50_000)
SLOW = {"calls": 1, "rounds": 3}


def contenders(compiled=False):
    full, half = f"{BEST}, fp32", f"{BEST}, half"
    every = [Contender(full, True), Contender(full, False, padded=ON_GPU, compiled=compiled and ON_GPU)]
    if ON_GPU:
        every.append(Contender(half, True, "bf16"))
        every += [Contender(half, False, name, padded=True, compiled=compiled) for name in ("bf16", "fp16")]
    return pytest.mark.parametrize("contender", every, ids=str)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    vocabulary = Vocabulary(["<eos>", "<unk>", *(f"w{index}" for index in range(WORDS - 2))])
    return LanguageModel(CONFIG, vocabulary).to(DEVICE).eval()


@pytest.fixture(autouse=True)
def _without_tf32():
    with strict_fp32():
        yield


def text(tokens):
    """Lines of 5 to 33 words: with their `<eos>`, about `tokens` in all."""
    random = np.random.default_rng(0)
    lengths = random.integers(5, 34, tokens // 20)
    ranks = ((WORDS - 2) ** random.random(lengths.sum())).astype(int)
    return [" ".join(f"w{rank}" for rank in line) for line in np.split(ranks, lengths.cumsum()[:-1])]


def stock(model, contender):
    return StockModel(model, contender.dtype, contender.padded, contender.compiled)


def error(ours, exact):
    return worst_error(map(torch.from_numpy, ours), map(torch.from_numpy, exact))


@contenders(compiled=True)
@pytest.mark.parametrize("continuous", [False, True], ids=["short_lines", "long_text"])
def test_scoring(measure, model, contender, continuous):
    def ours(lines):
        return score(model, lines, continuous=continuous, half=contender.precision != "fp32")["surprisal"]

    def method(of):
        return of.score_text if continuous else of.score_lines

    run = ours if contender.ours else method(stock(model, contender))
    tokens, few = LONG_TEXT if continuous else SHORT_LINES, text(1000)
    lines, exact = text(tokens), method(StockModel(model, torch.float64))(few)
    row = f"{tokens:,} tokens, {'one text' if continuous else 'short lines'}"
    measure(row, contender, lambda: run(lines), error([run(few)], [exact]), **SLOW)


@contenders()
def test_extraction(measure, model, contender):
    def ours(lines):
        return extract(model, lines, half=contender.precision != "fp32").values()

    run, lines, few = ours if contender.ours else stock(model, contender).extract, text(EXTRACTED), text(1000)
    exact = StockModel(model, torch.float64).extract(few)
    measure(
        f"{EXTRACTED:,} tokens, all outputs", contender, lambda: run(lines), error(run(few), exact), **SLOW
    )


@pytest.mark.skipif(not ON_GPU, reason="needs a CUDA device")
@pytest.mark.parametrize("ours", [True, False])
def test_extraction_bandwidth(measure, model, ours):
    """The ratio is the share of the copy bandwidth that extraction reaches."""
    lines = text(EXTRACTED)
    states = torch.zeros(
        sum(len(line.split()) + 1 for line in lines), sum(CONFIG.hidden_sizes), device=DEVICE
    )
    pinned = torch.empty(states.shape, pin_memory=True)
    work = (lambda: extract(model, lines, half=True)) if ours else (lambda: pinned.copy_(states))
    contender = Contender("a pinned copy alone", ours, "bf16" if ours else "fp32")
    measure(f"{EXTRACTED:,} tokens, all outputs", contender, work, **SLOW)


@contenders()
@pytest.mark.parametrize(("samples", "top_p"), [(1, 1.0), (64, 1.0), (64, 0.9)])
def test_generation(measure, model, contender, samples, top_p):
    options = {"samples": samples, "length": 500 if ON_GPU else 30, "top_p": top_p}
    prompt, half, theirs = text(20)[0], contender.precision != "fp32", stock(model, contender)

    def work():
        if contender.ours:
            return generate(model, prompt, past_eos=True, half=half, **options)
        return theirs.generate(prompt, **options)

    measure(f"{samples} × {options['length']} tokens, top-p {top_p}", contender, work, **SLOW)


@pytest.mark.parametrize("tokens", COMMAND_SIZES)
@pytest.mark.parametrize("command", ["score", "extract"])
def test_commands(measure, model, tmp_path, command, tokens):
    """Start-up and writing included. `extract` saves the last layer."""
    save(model, tmp_path / "model")
    (tmp_path / "text.txt").write_text("\n".join(text(tokens)))
    arguments = [command, tmp_path / "model", tmp_path / "text.txt", "--out", tmp_path / "out"]
    arguments += ["--layers", "3"] * (command == "extract")

    def work():
        subprocess.run([sys.executable, "-m", "prescient_fast", *arguments], check=True, capture_output=True)

    measure(f"{command}, {tokens:,} tokens", Contender("nothing", True), work, calls=1, rounds=1)
