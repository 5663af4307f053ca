"""Reading a table from a CSV, TSV or JSON Lines file."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

from prescient_fast.analysis.delimited import HEAD, describe_header, name_key, read_delimited
from prescient_fast.analysis.tables import Columns
from prescient_fast.corpus.text import OPENERS, read_blocks, read_lines
from prescient_fast.errors import UserError

JSON_LINES = (".jsonl", ".ndjson")
# What we neither read nor write, so that no such name is ever given to plain text.
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
OTHER_FORMATS = (
    *WORKBOOKS,
    *(".parquet", ".feather", ".arrow", ".h5", ".pkl", ".npy", ".npz", ".mat", ".rds", ".rdata", ".sav"),
    *(".dta", ".db", ".sqlite", ".json", ".xml", ".html", ".docx", ".pdf", ".png", ".zip", ".zst", ".7z"),
)


def format_of(path: Path) -> str:
    """The suffix that says what a file holds: ".csv" for "a.CSV.gz"."""
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()


def read_table(path: Path, column: str, encoding: str) -> Columns:
    """Every column of the table that has `column`, as text."""
    _check_format(path)
    if format_of(path) in JSON_LINES:
        return _read_json_lines(path, encoding)
    header, *rows = read_delimited(path, "".join(read_blocks(path, encoding)), column)
    if not rows:
        raise UserError(f"{path} has no rows below its header")
    columns: Columns = {}
    for number, (name, cells) in enumerate(zip(header, zip(*rows, strict=True), strict=True), 1):
        if name in columns and name_key(name) == name_key(column):
            raise UserError(f"{path} has more than one column {column!r}")
        if name or any(cells):
            name = name or f"column_{number}"
            while name in columns:
                name = f"input_{name}"
            columns[name] = list(cells)
    return columns


def refuse_table(path: Path, encoding: str) -> None:
    """Make sure that `path` holds lines of text, so that no header or other column is scored."""
    _check_format(path)
    if not path.is_file():  # a pipe can be read only once
        return
    head = [line + "\n" for line in islice(read_lines(path, encoding), HEAD)]
    tabs = Counter("\t" in line.strip() for line in head if line.strip())
    if format_of(path) in JSON_LINES:
        raise UserError(f"{path} is a table: choose one of its keys with --column")
    if format_of(path) in (".csv", ".tsv") or tabs[True] > max(tabs[False], 1):
        raise UserError(f"{path} is a table: choose a column with --column; {describe_header(head)}")


def _check_format(path: Path) -> None:
    if (suffix := format_of(path)) in OTHER_FORMATS:
        kind = "a workbook" if suffix in WORKBOOKS else f"a {suffix} file"
        raise UserError(f"{path} is {kind}: save it as CSV in UTF-8, as TSV or as JSON Lines (.jsonl)")


def _read_json_lines(path: Path, encoding: str) -> Columns:
    records = []
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line := line.removeprefix("\ufeff").strip():
            try:
                records.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                raise UserError(f"{path}, line {number}: not JSON ({error})") from error
            if not isinstance(records[-1], dict):
                raise UserError(f"{path}, line {number}: each line must be one JSON object")
    if not records:
        raise UserError(f"{path} is empty")
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [_as_text(record.get(name)) for record in records] for name in names}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
