"""Writing a run's results, report, tables and plots into its folder."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2

from prescient_fast.corpus.display import printable
from prescient_fast.files import write_json, write_text
from prescient_fast.report import detail_tables, tables, text_tables
from prescient_fast.report.cells import Guesses, Number, Table
from prescient_fast.report.checks import Conclusion
from prescient_fast.report.exports import to_csv, to_latex
from prescient_fast.report.findings import Findings
from prescient_fast.report.plots import draw_plots
from prescient_fast.report.verdicts import judge
from prescient_fast.study.results import Results, Run

RESULTS = "results.json"


def write_report(results: Results, folder: Path) -> None:
    """Write `results.json`, then all that is drawn from it."""
    write_json(folder / RESULTS, results)
    write_files(draw_report(results), folder)


def write_files(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        write_text(folder / name, text)


def draw_report(results: Results) -> dict[str, str]:
    """The text of `report.html`, `tables/*` and `plots/*`, by file name."""
    findings = Findings(results["runs"])
    conclusions, plots = judge(findings), draw_plots(findings)
    all_tables = {table.name: table for table in _tables(findings, conclusions) if table.rows}
    template = _environment().get_template("report.html")
    page = template.render(
        runs=findings.runs,
        corpus=findings.corpus,
        conclusions=conclusions,
        distances=findings.words.distances,
        has_controls="sampled" in findings.sampled,
        tables=all_tables,
        plots=plots,
        settings=_settings_toml(results["runs"]),
    )
    return {
        **{f"tables/{name}.csv": to_csv(table) for name, table in all_tables.items()},
        **{f"tables/{name}.tex": to_latex(table) for name, table in all_tables.items()},
        **{f"plots/{name}.svg": plot.svg for name, plot in plots.items()},
        "report.html": page,
    }


def _tables(findings: Findings, conclusions: list[Conclusion]) -> list[Table]:
    makers = (
        *(tables.future_words, tables.word_controls, tables.sampled_words),
        *(tables.future_bags, tables.bag_controls, tables.centred_bags),
        *(tables.language_models, tables.differences, detail_tables.tuning),
        *(text_tables.generation, text_tables.generation_differences, text_tables.samples),
    )
    return [
        *(detail_tables.evidence(number, conclusion) for number, conclusion in enumerate(conclusions, 1)),
        *(make(findings) for make in makers),
        *(
            detail_tables.accuracy(findings, n, kind)
            for n in findings.words.distances
            for kind in detail_tables.ACCURACIES
        ),
        *text_tables.examples(findings),
    ]


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)
    environment.tests["guesses"] = lambda cell: isinstance(cell, Guesses)
    return environment


def _settings_toml(runs: list[Run]) -> list[str]:
    """The lines of a file for `--config`, which runs as many seeds from the first."""
    settings = runs[0]["settings"] | {"seed": runs[0]["seed"], "seeds": len(runs)}

    def lines(values: dict[str, Any]) -> list[str]:
        plain = {key: value for key, value in values.items() if not isinstance(value, dict | None)}
        return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in plain.items()]

    sections = (
        ["", f"[{name}]", *lines(table)] for name, table in settings.items() if isinstance(table, dict)
    )
    return [*lines(settings), *(line for section in sections for line in section)]
