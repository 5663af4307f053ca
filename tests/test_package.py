import ast
import subprocess
import sys
from pathlib import Path

import prescient_fast

PACKAGE = Path(prescient_fast.__file__).parent
LAYERS = [
    {"kernels"},
    {"ops"},
    {"nn"},
    {"model", "corpus"},
    {"study", "analysis"},
    {"commands", "cli", "train"},
]


def test_the_drop_ins_load_nothing_heavy_on_a_cpu():
    program = """import sys, torch, prescient_fast as fast
y, _ = fast.convert(torch.nn.LSTM(3, 4))(torch.ones(9, 3))
fast.linear_cross_entropy(y, y, torch.arange(9)).backward()
print(*sys.modules)"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "torch" in loaded
    assert not loaded & {
        "triton",
        "prescient_fast.kernels",
        "torch._dynamo",
        "matplotlib",
        "huggingface_hub",
        "typer",
    }


def test_every_public_name_resolves():
    assert all(callable(getattr(prescient_fast, name)) for name in prescient_fast.__all__)


def test_imports_point_one_way():
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    upward = [
        f"{path} imports {node.module}"
        for layer in height
        for path in (PACKAGE / layer).glob("**/*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("prescient_fast.")
        if height.get(node.module.split(".")[1], 0) > height[layer]
    ]
    assert upward == []
