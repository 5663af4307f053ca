"""The findings in a terminal."""

from itertools import product

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from prescient_fast.corpus.display import printable
from prescient_fast.report import tables, text_tables
from prescient_fast.report.findings import Findings
from prescient_fast.report.table import Cell, Number, Table
from prescient_fast.report.verdicts import judge
from prescient_fast.study.results import Results

SHOWN = ("table-1", "table-2", "table-3", "differences")
COLOURS = {"supported": "green", "contradicted": "red", "undecided": "yellow"}


def print_tables(results: Results, console: Console | None = None) -> None:
    """One example table, Tables 1 to 3, the differences from the controls, the verdicts and the caveats."""
    console, findings = console or Console(), Findings(results["runs"])

    def say(text: str, style: str = "") -> None:
        console.print(_text(text, console, style), soft_wrap=False)

    for table in list(text_tables.examples(findings))[:1]:
        say("")
        say(table.title, "bold")
        console.print(_as_records(table, console))
    for table in (*tables.probe_tables(findings), *tables.model_tables(findings)):
        if table.name in SHOWN and table.rows:
            say(table.title, "bold")
            console.print(_fitted(table, console))
            say(table.note, "dim")
            say("")
    say("Verdicts", "bold")
    verdicts = Grid.grid(padding=(0, 1))
    for conclusion in judge(findings):
        verdicts.add_row(
            Text(conclusion.verdict, COLOURS.get(conclusion.verdict, "cyan")), conclusion.statement
        )
        verdicts.add_row("", _text(conclusion.reason, console, "dim"))
    console.print(verdicts)
    say(findings.scope)
    for caveat in findings.caveats:
        say(f"Caveat: {caveat}", "yellow")


def _as_records(table: Table, console: Console) -> Grid:
    """Each row as a block of labelled lines, since lists of words are unreadable in narrow columns."""
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in table.rows:
        for heading, cell in zip(table.headings, row, strict=True):
            grid.add_row(_text(heading, console), _text(str(cell), console))
        grid.add_row()
    return grid


def _fitted(table: Table, console: Console) -> Grid:
    """The roomiest layout that fits: first columns close up, then intervals go under their figures."""
    unbounded = console.options.update_width(10**4)
    for joint, gap in product((" ", "\n"), (1, 0)):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, gap))
        for column, side in zip(table.columns, table.alignment, strict=True):
            grid.add_column(Text(column), justify="right" if side == "right" else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*(_cell(cell, joint, console) for cell in row))
        if console.measure(grid, options=unbounded).maximum <= console.width:
            break
    return grid


def _cell(cell: Cell, joint: str, console: Console) -> Text:
    if not isinstance(cell, Number):
        return _text(str(cell), console)
    figure = Text.assemble((cell.figure, "bold" if cell.best else ""))
    return figure + joint + _text(cell.spread, console, "dim") if cell.spread else figure


def _text(text: str, console: Console, style: str = "") -> Text:
    """Rich reads no markup in a `Text`. What the terminal cannot encode is spelt out."""
    return Text(printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)
