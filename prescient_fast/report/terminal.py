"""The findings in a terminal. All goes through `Text`, in which Rich reads no markup."""

from itertools import product

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from prescient_fast.corpus.display import printable
from prescient_fast.report import tables, text_tables
from prescient_fast.report.cells import Cell, Number, Table
from prescient_fast.report.findings import Findings
from prescient_fast.report.verdicts import judge
from prescient_fast.study.results import Results

COLOURS = {"supported": "green", "contradicted": "red", "undecided": "yellow"}


def print_tables(results: Results, console: Console | None = None) -> None:
    """One example table, Tables 1 to 3 with the differences from the controls, and the verdicts."""
    console, findings = console or Console(), Findings(results["runs"])
    for table in text_tables.examples(findings)[:1]:
        console.print(Text(f"\n{table.title}", "bold"))
        console.print(_as_records(table, console.encoding))
    for make in (tables.future_words, tables.future_bags, tables.language_models, tables.differences):
        table = make(findings)
        console.print(Text(table.title, "bold"))
        console.print(_fitted(table, console))
        console.print(Text(_encodable(table.note, console.encoding) + "\n", "dim"))
    console.print(Text("The poster's conclusions", "bold"))
    verdicts = Grid.grid(padding=(0, 1))
    for conclusion in judge(findings):
        text = Text.assemble(
            conclusion.statement + "\n", (_encodable(conclusion.reason, console.encoding), "dim")
        )
        verdicts.add_row(Text(conclusion.verdict, COLOURS[conclusion.verdict]), text)
    console.print(verdicts)


def _as_records(table: Table, encoding: str) -> Grid:
    """Each row as a block of labelled lines, since lists of words are unreadable in narrow columns."""
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in table.rows:
        for column, cell in zip(table.columns, row, strict=True):
            grid.add_row(Text(str(column)), Text(_encodable(str(cell), encoding)))
        grid.add_row()
    return grid


def _fitted(table: Table, console: Console) -> Grid:
    """The roomiest layout that fits: first columns close up, then intervals go under their figures."""
    unbounded = console.options.update_width(10**4)
    for joint, gap in product((" ", "\n"), (1, 0)):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, gap))
        for index, column in enumerate(table.columns):
            opens_group = index == 0 or column.group != table.columns[index - 1].group
            heading = Text(f"{column.group if opens_group else ''}\n{column.label}")
            grid.add_column(heading, justify="right" if table.is_numeric(index) else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*(_cell(cell, joint, console.encoding) for cell in row))
        if console.measure(grid, options=unbounded).maximum <= console.width:
            break
    return grid


def _cell(cell: Cell, joint: str, encoding: str) -> Text:
    if not isinstance(cell, Number):
        return Text(_encodable(str(cell), encoding))
    spread = joint + _encodable(cell.spread, encoding) if cell.spread else ""
    return Text.assemble((cell.figure, "bold" if cell.best else ""), (spread, "dim"))


def _encodable(text: str, encoding: str) -> str:
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)
