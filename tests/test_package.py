import ast
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import prescient_fast

PACKAGE = Path(prescient_fast.__file__).parent
LAYERS = [  # each may import those before it
    {"errors", "files", "outputs", "tensor_files", "gpu"},
    {"tapes"},
    {"kernels", "_extract"},
    {"ops"},
    {"nn"},
    {"corpus"},
    {"model"},
    {"training"},
    {"study"},
    {"report"},
    {"analysis"},
    {"doctor", "commands", "cli", "train", "__main__", "__init__"},
]
# The study ends by writing its report, and samples text as `generate` does.
EXCEPTIONS = {"study": ("prescient_fast.report.", "prescient_fast.analysis.sampling.")}
MODULES = {
    ".".join(("prescient_fast", *path.relative_to(PACKAGE).with_suffix("").parts)): path
    for folder in (PACKAGE, PACKAGE / "kernels")  # in a checkout that is a link, which rglob does not follow
    for path in folder.rglob("*.py")
}


def printed(program, *arguments):
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)


def test_the_drop_ins_load_nothing_heavy_on_a_cpu():
    program = """import sys, torch, prescient_fast as fast
y, _ = fast.convert(torch.nn.LSTM(3, 4))(torch.ones(9, 3))
fast.linear_cross_entropy(y, y, torch.arange(9)).backward()
print(*sys.modules)"""
    loaded = set(printed(program).split())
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


def test_help_and_the_report_need_no_torch():
    modules = [name for name in MODULES if name.split(".")[1] in ("cli", "outputs", "report")]
    assert "torch" not in printed(f"import sys, {', '.join(modules)}; print(*sys.modules)").split()


def test_importing_any_module_changes_nothing_global():
    program = """import importlib, logging, os, random, signal, sys, warnings, numpy, torch
import rich.console  # it draws a random number

def state():
    backends = torch.backends
    owners = backends, backends.cuda.matmul, backends.cudnn, backends.cudnn.rnn, backends.mkldnn
    return {
        "precision": [owner.fp32_precision for owner in owners],
        "switches": [backends.cudnn.enabled, backends.cudnn.benchmark, backends.mkldnn.enabled],
        "modes": [torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()],
        "random": [random.getstate(), torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()],
        "classes": [dict(vars(each)) for each in (torch.nn.LSTM, torch.nn.LSTMCell)],
        "environment": dict(os.environ),
        "handlers": [*logging.root.handlers, *map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))],
    }

def add_filter(*_, **__):  # the libraries that we import may add their own
    caller = sys._getframe(1).f_globals["__name__"]
    assert not caller.startswith("prescient_fast"), f"{caller} adds a warnings filter"

warnings.filterwarnings = warnings.simplefilter = add_filter
before = state()
for name in sys.argv[1:]:
    importlib.import_module(name)
print(*(name for name, value in state().items() if value != before[name]))"""
    modules = [name for name in MODULES if find_spec("triton") or ".kernels." not in name]
    assert printed(program, *(name.removesuffix(".__init__") for name in modules)).split() == []


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (start + alias.name for alias in node.names)


def test_imports_point_one_way():
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    assert {name.split(".")[1] for name in MODULES} <= height.keys(), (
        "give the new module its place in LAYERS"
    )
    wrong = [
        f"{name} imports {other}"
        for name, path in MODULES.items()
        for other in imports_of(path)
        if other.startswith("prescient_fast.")
        and not other.startswith(EXCEPTIONS.get(name.split(".")[1], ()))
        if height.get(other.split(".")[1], len(LAYERS) - 1) > height[name.split(".")[1]]
    ]
    assert wrong == []
