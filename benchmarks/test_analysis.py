"""score, pairs, extract and generate beside stock PyTorch at the same precision, from text to the host.

The weights are random, and the words are drawn by Zipf's law. fp32 is strict: no TF32 on either side.
"""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks import stock_analysis_script
from benchmarks.harness import BEST, DEVICE, ON_GPU, Contender, worst_error
from benchmarks.stock_analysis import StockModel
from prescient_fast import extract, generate, pairs, score
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import ModelConfig
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.storage import save
from prescient_fast.ops.precision import strict_fp32

CONFIG, WORDS = (ModelConfig(), 33278) if ON_GPU else (ModelConfig(64, (128, 128, 64)), 10000)
SHORT_LINES, LONG_TEXT, EXTRACTED = (2_000_000, 50_000, 2_000_000) if ON_GPU else (10_000, 5_000, 20_000)
COPIED = 200_000  # tokens, like those above
# For tables. On a CPU the model is that of pytorch/examples, and the whole tables are marked slow.
TABLE_CONFIG, TABLE_WORDS = ModelConfig() if ON_GPU else ModelConfig(200, (200, 200)), 50_000
TABLE_ROWS = {"pairs": 10_000, "corpus": 100_000}
SHARES = [1] if ON_GPU else [0.02, pytest.param(1, marks=pytest.mark.slow)]
SLOW = {"calls": 1, "rounds": 3}


def contenders(compiled=False):
    full, half = f"{BEST}, fp32", f"{BEST}, half"
    every = [Contender(full, True), Contender(full, False, padded=ON_GPU, compiled=compiled and ON_GPU)]
    if ON_GPU:
        every.append(Contender(half, True, "bf16"))
        every += [Contender(half, False, name, padded=True, compiled=compiled) for name in ("bf16", "fp16")]
    return pytest.mark.parametrize("contender", every, ids=str)


def random_model(config, words):
    torch.manual_seed(0)
    vocabulary = Vocabulary(["<eos>", "<unk>", *(f"w{index}" for index in range(words - 2))])
    return LanguageModel(config, vocabulary).to(DEVICE).eval()


@pytest.fixture(scope="module")
def model():
    return random_model(CONFIG, WORDS)


@pytest.fixture(scope="module")
def table_model():
    return random_model(TABLE_CONFIG, TABLE_WORDS)


@pytest.fixture(autouse=True)
def _without_tf32():
    with strict_fp32():
        yield


def draw(random, lengths, words):
    ranks = ((words - 2) ** random.random(sum(lengths))).astype(int)
    return [[f"w{rank}" for rank in line] for line in np.split(ranks, np.cumsum(lengths)[:-1])]


def text(tokens):
    """Lines of 5 to 33 words: with their `<eos>`, about `tokens` in all."""
    random = np.random.default_rng(0)
    return list(map(" ".join, draw(random, random.integers(5, 34, tokens // 20), WORDS)))


def table(job, rows):
    """Pairs of 5 to 12 words that differ in any one of them, or 50 stories with a word on each row."""
    random = np.random.default_rng(0)
    if job == "corpus":
        return pd.DataFrame(
            {"story": np.arange(rows) * 50 // rows, "word": draw(random, [rows], TABLE_WORDS)[0]}
        )
    good = draw(random, random.integers(5, 13, rows), TABLE_WORDS)
    bad = [list(line) for line in good]
    for line in bad:
        line[random.integers(len(line))] = f"w{random.integers(TABLE_WORDS - 2)}"
    return pd.DataFrame({"sentence_good": map(" ".join, good), "sentence_bad": map(" ".join, bad)})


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
    lines = text(COPIED)
    states = torch.zeros(
        sum(len(line.split()) + 1 for line in lines), sum(CONFIG.hidden_sizes), device=DEVICE
    )
    pinned = torch.empty(states.shape, pin_memory=True)
    work = (lambda: extract(model, lines, half=True)) if ours else (lambda: pinned.copy_(states))
    contender = Contender("a pinned copy alone", ours, "bf16" if ours else "fp32")
    measure(f"{COPIED:,} tokens, all outputs", contender, work, **SLOW)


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


@contenders(compiled=True)
@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("job", TABLE_ROWS)
def test_tables(measure, table_model, contender, job, share):
    """From a DataFrame to a DataFrame."""
    half, rows = contender.precision != "fp32", int(TABLE_ROWS[job] * share)
    script, checked = getattr(stock_analysis_script, job), "bad" if job == "pairs" else "surprisal"

    def ours(frame):
        if job == "pairs":
            return pairs(table_model, frame, half=half).pairs
        return score(table_model, frame, column="word", group_by="story", half=half)

    run = ours if contender.ours else partial(script, stock(table_model, contender))
    frame, few = table(job, rows), table(job, TABLE_ROWS[job] // 1000)
    results = run(few), script(StockModel(table_model, torch.float64), few)
    wrong = error(*([result[checked].to_numpy(copy=True)] for result in results))
    measure(f"{job}, {rows:,} rows", contender, lambda: run(frame), wrong, calls=1, rounds=3 if ON_GPU else 1)


def command_line(job, ours, folder):
    model, frame, out = (folder / name for name in ("model", "table.csv", "out.tsv"))
    if not ours:
        return [sys.executable, "-m", "benchmarks.stock_analysis_script", job, model, frame, out]
    command = ["pairs"] if job == "pairs" else ["score", "--column", "word", "--group-by", "story"]
    return [sys.executable, "-m", "prescient_fast", *command, model, frame, "--out", out, "--overwrite"]


@pytest.mark.parametrize(
    "ours",
    [True, False] if ON_GPU else [pytest.param(ours, marks=pytest.mark.slow) for ours in (True, False)],
)
@pytest.mark.parametrize("job", TABLE_ROWS)
def test_commands(measure, table_model, tmp_path, job, ours):
    """From a file to a file, start-up included."""
    save(table_model, tmp_path / "model")
    table(job, TABLE_ROWS[job]).to_csv(tmp_path / "table.csv", index=False)
    work = partial(subprocess.run, command_line(job, ours, tmp_path), check=True, capture_output=True)
    measure(f"{job}, {TABLE_ROWS[job]:,} rows", Contender("a PyTorch script", ours), work, calls=1, rounds=1)
