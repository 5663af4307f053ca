import subprocess
import sys

import pytest

from tests.study.made_up import NO_DROPOUT, arguments, findings, train


def test_two_ranks_find_what_one_process_finds_on_the_same_batch(data, tmp_path, no_report):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    options = arguments(data, tmp_path / "two", changes=NO_DROPOUT)
    command = [*torchrun, "--local-addr=127.0.0.1", "-m", "prescient_fast.train", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained base") == 1
    assert train(data, tmp_path / "one", changes=NO_DROPOUT) == 0

    one, two = findings(tmp_path / "one"), findings(tmp_path / "two")
    assert two["device"] == "2 × CPU"
    for table in ("future_words", "future_bags", "language_models"):
        for alone, together in zip(one[table], two[table], strict=True):
            if alone.get("model") != "B-random":  # each rank draws its own noise
                # A cosine may be near zero, where only an absolute error means anything.
                assert together["test"] == pytest.approx(alone["test"], rel=1e-4, abs=1e-5), alone
