"""The demo runs from a wheel and from a git URL, in a fresh environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(("source", "tools"), [("wheel", True), ("git", False)])
def test_the_installed_demo_runs(tmp_path, source, tools):
    """`tools` are nvcc and Triton. Either source is the last commit."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TRITON"))
    }
    if not tools:
        folders = [folder for folder in os.get_exec_path() if not Path(folder, "nvcc").exists()]
        environment |= {"PATH": os.pathsep.join(folders), "CUDA_HOME": str(tmp_path)}

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    run(sys.executable, "-m", "venv", "venv")
    python, package = tmp_path / "venv/bin/python", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", ROOT, "clone")
        run(python, "-m", "pip", "install", "build")
        run(python, "-m", "build", "clone", "--outdir", "dist")  # the sdist, and from that the wheel
        (package,) = tmp_path.glob("dist/*.whl")
    run(python, "-m", "pip", "install", f"torch=={torch.__version__.split('+')[0]}", package)
    if not tools:
        run(python, "-m", "pip", "uninstall", "--yes", "triton")

    (installed,) = tmp_path.glob("venv/lib/*/site-packages/prescient_fast")
    assert (installed / "py.typed").exists() and (installed / "kernels/hopper/forward.py").exists()
    assert not (installed.parent / "kernels").exists()
    assert any(installed.glob("_extract*")) == (tools and bool(shutil.which("nvcc")))
    assert "Table 3" in run(python, "-m", "prescient_fast.train")
    assert "meets the accuracy rule" in run(python.with_name("prescient"), "doctor")
