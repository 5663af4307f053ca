"""Tables for spreadsheets and for papers."""

import csv
import io

from prescient_fast.corpus.display import printable, spreadsheet_text
from prescient_fast.report.cells import Cell, Number, Table

LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\, these would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
    }
)
LONG_CELL = 24  # characters; a column with longer ones is set as paragraphs


def to_csv(table: Table) -> str:
    """Numbers in full, shares as fractions, and an interval as two more columns."""
    spread = [
        any(isinstance(cell, Number) and cell.interval for cell in column)
        for column in zip(*table.rows, strict=True)
    ]
    text = io.StringIO()
    text.write("\ufeff")  # without it, Excel misreads UTF-8
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)  # whole, even where the separator is ";"
    writer.writerow(
        f"{column}{end}"
        for column, wide in zip(table.columns, spread, strict=True)
        for end in (("", " low", " high") if wide else ("",))
    )
    for row in table.rows:
        writer.writerow(
            field
            for cell, wide in zip(row, spread, strict=True)
            for field in _fields(cell)[: 3 if wide else 1]
        )
    return text.getvalue()


def _fields(cell: Cell) -> list[float | str]:
    if isinstance(cell, Number):
        return [cell.value, *(cell.interval or ("", ""))]
    return [spreadsheet_text(printable(str(cell))), "", ""]


def to_latex(table: Table) -> str:
    """A float, shrunk to the line if it is wider. It needs the graphicx package."""
    long = [
        max(len(str(row[index])) for row in table.rows) > LONG_CELL for index in range(len(table.columns))
    ]
    paragraph = rf"p{{{max(0.6 / max(sum(long), 1), 0.22):.2f}\linewidth}}"
    alignment = [
        "r" if table.is_numeric(index) else paragraph if wide else "l" for index, wide in enumerate(long)
    ]
    header = [[_escape(column.label) for column in table.columns]]
    if table.groups:
        header.insert(
            0, [rf"\multicolumn{{{span}}}{{c}}{{{_escape(group)}}}" for group, span in table.groups]
        )
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_escape(table.title.split('. ')[-1])}. {_escape(table.note)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join(alignment)}}}",
        r"\hline",
        *(" & ".join(row) + r" \\" for row in header),
        r"\hline",
        *(" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows),
        r"\hline",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return _escape(cell)
    figure = rf"$\mathbf{{{cell.figure}}}$" if cell.best else f"${cell.figure}$"
    spread = rf" {{\scriptsize ${cell.spread}$}}" if cell.spread else ""
    return (figure + spread).replace("%", r"\%").replace("±", r"\pm")


def _escape(cell: Cell) -> str:
    return printable(str(cell)).translate(LATEX).replace("--", "-{}-")
