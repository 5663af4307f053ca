"""Time and memory of loading a corpus: `python benchmarks/corpus_loading.py`."""

import os
import resource
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from prescient_fast.corpus.dataset import CorpusSettings, load_corpus

WORDS = 270_000
MILLIONS = (2, 20, 100)


def write_text(path: Path, millions: int) -> None:
    """Lines of 99 words drawn by Zipf's law, with every word at least once."""
    random = np.random.default_rng(0)
    words = np.array([f"w{rank:x}" for rank in range(WORDS)], object)
    chances = 1 / np.arange(1, WORDS + 1)
    with path.open("w") as file:
        for million in range(millions):
            ranks = random.choice(WORDS, 990_000, p=chances / chances.sum())
            if million == 0:
                ranks[:WORDS] = np.arange(WORDS)
            file.writelines(" ".join(line) + "\n" for line in words[ranks].reshape(-1, 99).tolist())


def measure(path: Path) -> str:
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    load_corpus(CorpusSettings(str(path)))
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{time.process_time() - start:5.2f} s of CPU, peak memory +{growth / 1024:.0f} MB"


if __name__ == "__main__":
    for millions in MILLIONS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["PRESCIENT_CACHE"], path = folder, Path(folder, "text.txt")
            with get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_process:
                fresh_process.apply(write_text, (path, millions))
                first, cached = (fresh_process.apply(measure, (path,)) for _ in range(2))
            print(
                f"{millions:3}M tokens, {path.stat().st_size / 1e6:3.0f} MB: first {first}; cached {cached}"
            )
