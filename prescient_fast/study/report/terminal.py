"""The findings in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from prescient_fast.corpus.display import printable
from prescient_fast.study.report import detail_tables, tables
from prescient_fast.study.report.cells import Cell, Number, Table
from prescient_fast.study.report.findings import Findings
from prescient_fast.study.report.verdicts import judge
from prescient_fast.study.results import Results

COLOURS = {"supported": "green", "contradicted": "red", "undecided": "yellow"}


def print_tables(results: Results, console: Console | None = None) -> None:
    """One example table, Tables 1 to 3 with the differences from the controls, and the verdicts."""
    console, findings = console or Console(), Findings(results["runs"])
    makers = (tables.future_words, tables.future_bags, tables.language_models, tables.differences)
    for table in [*detail_tables.examples(findings)[:1], *(make(findings) for make in makers)]:
        console.print(_text(table.title, console, "bold"), _render(table, console), sep="\n")
        console.print(_text(table.note, console, "dim"), end="\n\n" if table.note else "\n")
    console.print(Text("The poster's conclusions", "bold"))
    verdicts = RichTable.grid(padding=(0, 1))
    for conclusion in judge(findings):
        verdicts.add_row(Text(conclusion.verdict, COLOURS[conclusion.verdict]), Text(conclusion.statement))
    console.print(verdicts)


def _render(table: Table, console: Console) -> RichTable:
    is_prose = not any(map(table.is_numeric, range(len(table.columns))))
    rendered = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, leading=is_prose
    )
    for index, column in enumerate(table.columns):
        rendered.add_column(
            Text(f"{column.group}\n{column.label}".strip()),
            justify="right" if table.is_numeric(index) else "left",
            overflow="fold",
            no_wrap=index == 0 and not is_prose,
        )
    for row in table.rows:
        rendered.add_row(
            *(_text(cell, console, "bold" * (isinstance(cell, Number) and cell.best)) for cell in row)
        )
    return rendered


def _text(cell: Cell, console: Console, style: str) -> Text:
    """As `Text`, in which Rich reads no markup, and within what the terminal can encode."""
    encoded = printable(str(cell)).encode(console.encoding, "backslashreplace")
    return Text(encoded.decode(console.encoding), style)
