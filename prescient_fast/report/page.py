"""Drawing everything from the results: the page, and a file for each of its tables and plots."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2

from prescient_fast.corpus.display import printable
from prescient_fast.report import detail_tables, tables, text_tables
from prescient_fast.report.checks import MARGIN
from prescient_fast.report.exports import to_csv, to_latex, to_markdown
from prescient_fast.report.findings import Findings
from prescient_fast.report.plots import draw_plots
from prescient_fast.report.table import Guesses, Number
from prescient_fast.report.verdicts import judge
from prescient_fast.study.results import Results, Run

PAGE = "report.html"
EXPORTS = {"csv": to_csv, "tex": to_latex, "md": to_markdown}


def draw_report(results: Results) -> dict[str, bytes]:
    """The contents of `report.html`, `tables/*` and `plots/*`, by file name."""
    findings = Findings(results["runs"])
    conclusions, plots = judge(findings), draw_plots(findings)
    every_table = (
        *(detail_tables.evidence(number, conclusion) for number, conclusion in enumerate(conclusions, 1)),
        *tables.probe_tables(findings),
        *detail_tables.accuracies(findings),
        *tables.model_tables(findings),
        detail_tables.tuning(findings),
        *text_tables.examples(findings),
        *text_tables.generation(findings),
        detail_tables.seconds(findings),
    )
    filled = {table.name: table for table in every_table if table.rows}
    files = {
        f"tables/{name}.{suffix}": export(table, findings.caveats).encode()
        for name, table in filled.items()
        for suffix, export in EXPORTS.items()
    }
    for name, plot in plots.items():
        files |= {f"plots/{name}.svg": plot.svg, f"plots/{name}.pdf": plot.pdf}
    page = _template().render(
        findings=findings,
        conclusions=conclusions,
        tables=filled,
        plots=plots,
        margin=MARGIN,
        settings=_settings_toml(results["runs"]),
    )
    return files | {PAGE: page.encode()}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,  # markup is a subclass
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)
    environment.tests["guesses"] = lambda cell: isinstance(cell, Guesses)
    return environment.get_template(PAGE)


def _settings_toml(runs: list[Run]) -> list[str]:
    """The lines of a file for `--config`, which runs as many seeds from the first."""
    settings = runs[0]["settings"] | {"seed": runs[0]["seed"], "seeds": len(runs)}

    def lines(values: dict[str, Any]) -> list[str]:
        plain = {key: value for key, value in values.items() if not isinstance(value, dict | None)}
        return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in plain.items()]

    sections = (["", f"[{name}]", *lines(each)] for name, each in settings.items() if isinstance(each, dict))
    return [*lines(settings), *(line for section in sections for line in section)]
