"""The manual's Python examples run on a real run, its commands parse, and its links lead somewhere."""

import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from prescient_fast.cli import app, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STIMULI = "The function returns a value .\nA class is an object .\n"
# The demo's model, with hardly any text or training.
QUICK = ["--no-controls", "--set=recipe.epochs=1", "--set=recipe.batch_size=4", "--set=probes.steps=4"]
QUICK += ["--set=evaluation.prompts=2", "--set=evaluation.generated_length=4", "--set=tuning.mixes=[0.0]"]
QUICK += [f"--set=tuning.{key}=[0.01]" for key in ("rates", "predictor_rates", "future_weights")]


def blocks(page, language):
    """Each after as many empty lines as stand above it, so that a traceback names the page's line."""
    text = page.read_text("utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.S | re.M)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """What `prescient train` leaves in runs/demo."""
    folder = tmp_path_factory.mktemp("demo")
    words, draw = [*STIMULI.split(), "If", "the", "name", "not", "defined", "are"], random.Random(0)
    (folder / "text.txt").write_text("".join(" ".join(draw.choices(words, k=9)) + "\n" for _ in range(100)))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="0"):
        patch.setattr("prescient_fast.report.page.draw_plots", lambda findings: {})
        main(["train", "--data", str(folder / "text.txt"), "--out", str(folder / "run"), *QUICK])
    return folder / "run"


@pages_with("python")
def test_examples_run_and_print_real_figures(page, demo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "runs/demo")
    Path("stimuli.txt").write_text(STIMULI)
    names = {"__name__": "example"}
    for example in blocks(page, "python"):
        capsys.readouterr()
        exec(compile(example, page, "exec"), names)
        printed = capsys.readouterr().out
        assert printed.strip() or not re.search(r"^print\(", example, re.M)
        assert not re.search(r"\b(nan|inf)\b|object at 0x", printed), printed


@pages_with("sh")
def test_commands_take_the_options_shown(page):
    commands = typer.main.get_command(app).commands
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("prescient "):
            _, name, *arguments = shlex.split(re.split(r" [>|] | && ", line)[0], comments=True)
            assert name in commands, line
            commands[name].make_context(name, arguments)  # raises at an unknown option or a missing argument


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
