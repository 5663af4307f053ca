"""Tables for spreadsheets, papers and notes. Each carries the run's caveats, since it travels alone."""

import csv
import io
import re
from collections.abc import Sequence
from math import isfinite

from tabulate import tabulate

from prescient_fast.corpus.display import printable, spreadsheet_text
from prescient_fast.report.table import Cell, Guesses, Number, Table

LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\, these would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
)
LATEX_FLOAT = r"""\begin{table}
\centering\small
\caption{%s}
\label{tab:%s}
\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
%s}
\end{table}
"""
LONG_CELL = 30  # characters; a longer one is set as a paragraph


def to_csv(table: Table, caveats: Sequence[str] = ()) -> str:
    """Numbers in full, shares as fractions, an interval as two more columns, and caveats as the last."""
    records = [dict(_fields(table.headings, row)) for row in table.rows]
    ends = ("", " low", " high")
    names = [name + end for name in table.headings for end in ends if any(name + end in r for r in records)]
    extra = {"Caveats": " ".join(caveats)} if caveats else {}
    lines: list[list[float | str]] = [
        [*names, *extra],
        *([*(r.get(name, "") for name in names), *extra.values()] for r in records),
    ]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(  # whole, even where the separator is ";"
        [spreadsheet_text(printable(x)) if isinstance(x, str) else x for x in line] for line in lines
    )
    return "\ufeff" + text.getvalue()  # without the mark, Excel misreads UTF-8


def to_latex(table: Table, caveats: Sequence[str] = ()) -> str:
    """A float, shrunk to the line if it is wider. It needs the graphicx package."""
    headings = [
        r"\shortstack{\strut " + r"\\".join(map(_latex, column.split("\n"))) + "}" for column in table.columns
    ]
    rows = [list(map(_latex_cell, row)) for row in table.rows]
    body = tabulate(rows, headings, "latex_raw", colalign=table.alignment, disable_numparse=True)
    title = re.sub(r"^Table \d\. ", "", table.title)  # LaTeX numbers it
    caption = " ".join([title + "." * (title[-1] != "?"), table.note, *caveats])
    return LATEX_FLOAT % (_latex(caption), table.name, body)


def to_markdown(table: Table, caveats: Sequence[str] = ()) -> str:
    rows = [list(map(_markdown_cell, row)) for row in table.rows]
    headings = list(map(_markdown, table.headings))
    body = tabulate(rows, headings, "pipe", colalign=table.alignment, disable_numparse=True)
    note = _markdown(" ".join([table.note, *caveats]).strip())
    return f"**{_markdown(table.title)}**\n\n{body}\n\n{note}".rstrip() + "\n"


def _fields(headings: list[str], row: list[Cell]) -> list[tuple[str, float | str]]:
    fields: list[tuple[str, float | str]] = []
    for name, cell in zip(headings, row, strict=True):
        if isinstance(cell, Number) and isfinite(cell.value):
            fields += zip(
                (name, f"{name} low", f"{name} high"), (cell.value, *(cell.interval or ())), strict=False
            )
        else:
            fields.append((name, str(cell)))
    return fields


def _latex_cell(cell: Cell) -> str:
    if isinstance(cell, Number) and isfinite(cell.value):
        figure = rf"$\mathbf{{{cell.figure}}}$" if cell.best else f"${cell.figure}$"
        spread = rf" {{\scriptsize ${cell.spread}$}}" if cell.spread else ""
        return (figure + spread).replace("%", r"\%").replace("±", r"\pm")
    text = _latex(str(cell))
    width = 7 if isinstance(cell, Guesses) else 15 if len(str(cell)) > LONG_CELL else 0
    return rf"\parbox[t]{{{width}em}}{{\raggedright {text}\strut}}" if width else text


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(LATEX))


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, Number):
        return f"**{cell.figure}** {cell.spread}".strip() if cell.best else str(cell)
    return _markdown(str(cell))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text))
