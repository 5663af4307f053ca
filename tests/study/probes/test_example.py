import runpy
import sys
from pathlib import Path

import pytest

import prescient_fast
from tests.study.made_up import random_line, write_corpus

ROOT = Path(__file__).parents[3]
TINY = {
    "recipe": {"batch_size": 2, "sequence_length": 16},
    "probes": {"steps": 2, "hidden_size": 8, "checks": 1, "distances": [1], "windows": [3]},
    "evaluation": {"sampled_positions": 2, "samples": 4},
    "tuning.repeats": 1,
}


@pytest.mark.slow  # it downloads the model
def test_distilgpt2_is_probed_with_every_control(tmp_path, monkeypatch, no_report):
    probe, data = prescient_fast.probe, write_corpus(tmp_path / "data", random_line, (40, 3, 3))
    # transformers imports a package named kernels, which the repository's folder of that name would hide.
    monkeypatch.setattr(sys, "path", [path for path in sys.path if Path(path).resolve() != ROOT.resolve()])
    pytest.importorskip("transformers")
    monkeypatch.setattr("prescient_fast.study.probes.sources.SAMPLE_TOKENS", 64)
    monkeypatch.setattr(
        prescient_fast, "probe", lambda *a, **k: probe(*a, **k | {"settings": TINY, "context": 4})
    )
    monkeypatch.setattr(sys, "argv", ["distilgpt2.py", str(data), "--out", str(tmp_path / "out")])
    (run,) = runpy.run_path(str(ROOT / "examples/distilgpt2.py"))["results"]["runs"]
    found = {row["source"]: row["valid"] for row in run["sampled_words"]}
    assert {"h2", "h4", "h6", "h6-untrained", "embedding", "sampled"} <= found.keys()
    assert all(1 < perplexity < 10**7 for perplexity in found.values())
