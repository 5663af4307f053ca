"""Time and memory of a short run as its corpus grows: `python benchmarks/training_memory.py`.

The model is tiny and the number of steps fixed, so that only the corpus's share shows.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from corpus_loading import MILLIONS, write_text

STEPS, BATCH, LENGTH = 10, 16, 12
SETTINGS = """
device = "cpu"
controls = false
corpus = {{ max_overlap = 1 }}
model = {{ embedding_size = 8, hidden_sizes = [8] }}
recipe = {{ epochs = {epochs}, batch_size = {batch}, sequence_length = {length}, checks = 1 }}
probes = {{ steps = 2, hidden_size = 8, distances = [1], windows = [3], checks = 1 }}
evaluation = {{ check_tokens = 100, prompts = 2, generated_length = 5 }}
[tuning]
epochs = 1e-9
rates = [1e-3]
predictor_rates = [1e-3]
mixes = [0.5]
future_weights = [0.1]
"""


def measure(folder: Path, millions: int) -> str:
    write_text(folder / "train.txt", millions)
    with (folder / "train.txt").open() as text:
        for split in ("valid", "test"):
            (folder / f"{split}.txt").write_text("".join(itertools.islice(text, 3)))
    epochs = STEPS * BATCH * LENGTH / (0.9e6 * millions)
    (folder / "run.toml").write_text(SETTINGS.format(epochs=epochs, batch=BATCH, length=LENGTH))
    options = ["--data", folder, "--config", folder / "run.toml", "--out", folder / "run"]
    environment = os.environ | {"PRESCIENT_CACHE": str(folder / "cache")}
    command = [sys.executable, "-m", "prescient_fast.train", *options]
    _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("the run failed")
    return f"{usage.ru_utime + usage.ru_stime:3.0f} s of CPU, peak memory {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    for millions in MILLIONS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{millions:3}M tokens: {measure(Path(folder), millions)}", flush=True)
