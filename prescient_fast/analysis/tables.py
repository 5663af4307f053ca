"""Tables in memory: a dict of columns, which pandas may have lent and may take back."""

import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from prescient_fast.analysis.delimited import name_key
from prescient_fast.errors import UserError

Columns = dict[str, Any]  # each a list, a NumPy array or a pandas array
Table = Any  # columns, or a pandas.DataFrame


def is_frame(table: object) -> bool:
    """Whoever holds a DataFrame has imported pandas, so we never need to."""
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def columns_of(table: Table) -> Columns:
    if is_frame(table):
        if table.columns.has_duplicates:
            raise UserError(
                f"the table has more than one column {table.columns[table.columns.duplicated()][0]!r}"
            )
        return {name: column.array for name, column in table.items()}
    columns = {name: list(cells) for name, cells in table.items()}
    if len(set(map(len, columns.values()))) > 1:
        raise UserError("the table's columns differ in length")
    return columns


def like(source: object, columns: Columns, same_rows: bool = False) -> Table:
    """`columns` as a DataFrame if `source` is one, with its index if they have the `same_rows`."""
    if not is_frame(source):
        return columns
    return sys.modules["pandas"].DataFrame(columns, index=getattr(source, "index") if same_rows else None)  # noqa: B009


def find_column(columns: Columns, name: str) -> str:
    """The table's own spelling of `name`."""
    same = [name] if name in columns else [own for own in columns if name_key(own) == name_key(name)]
    if len(same) > 1:
        raise UserError(f"the table has more than one column {name!r}")
    if not same:
        raise UserError(f"the table has no column {name!r}; {describe_columns(columns)}")
    return same[0]


def describe_columns(columns: Columns) -> str:
    return "it has " + ", ".join(repr(str(name)[:40]) for name in list(columns)[:20])


def cells_of(column: Any) -> list[Any]:
    """A column as a list, with None for what is missing."""
    if hasattr(column, "isna"):
        column = np.where(column.isna(), np.array(None), column.to_numpy(dtype=object))
    kinds = (str, float, np.floating)  # NaN differs from itself
    return [None if isinstance(cell, kinds) and (cell == "" or cell != cell) else cell for cell in column]


def take(column: Any, rows: np.ndarray) -> Any:
    """The cells of a column at `rows`. In a user's column, -1 gives a missing one."""
    if isinstance(column, list):
        return np.fromiter(chain(column, [None]), object, len(column) + 1)[rows].tolist()
    if isinstance(column, np.ndarray):
        return column[rows]
    if column.dtype.kind in "iub" and (rows < 0).any():  # NumPy's types would turn into floats or objects
        column = sys.modules["pandas"].Series(column).convert_dtypes().array
    return column.take(rows, allow_fill=True)


def beside(ours: Columns, theirs: Mapping[str, Any], theirs_first: bool = False) -> Columns:
    """Both tables' columns. Where a name is in both, the user's gets "input_" before it."""
    renamed: Columns = {}
    for name, column in theirs.items():
        new = name
        while new in ours or new in renamed or (new != name and new in theirs):
            new = f"input_{new}"
        renamed[new] = column
    return renamed | ours if theirs_first else ours | renamed


def concatenate(parts: Iterable[Columns]) -> Columns:
    first, *others = tables = list(parts)
    if not others:
        return first
    return {
        name: np.concatenate([table[name] for table in tables])
        if isinstance(column, np.ndarray)
        else list(chain.from_iterable(table[name] for table in tables))
        for name, column in first.items()
    }
