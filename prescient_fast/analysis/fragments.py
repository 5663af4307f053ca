"""Noticing a table whose rows are parts of sentences. Scored one by one, they would lose their context."""

import operator
import re
import shlex

from prescient_fast.analysis.delimited import name_key
from prescient_fast.analysis.groups import tells_versions_apart
from prescient_fast.analysis.tables import Columns, cells_of
from prescient_fast.corpus.tokenizer import UNSPACED
from prescient_fast.errors import UserError

SAMPLE = 2000  # rows
FEWEST_ROWS = 3
ENDS_A_SENTENCE = re.compile(r"(?:[.!?…。！？؟।]|<eos>)\W*$").search  # noqa: RUF001
MANY_WORDS = re.compile(rf"\s|[{UNSPACED}]{{5}}").search
NAMES_A_REGION = re.compile(r"(region|zone|segment|chunk|roi)s?([ _.-]?(id|n|no|num|number|name))?").fullmatch


def refuse_fragments(columns: Columns, column: str, texts: list[str]) -> None:
    """Raise if the table plainly has a word or a region on each row, and say how to score it."""
    unit = _unit([text for text in texts[:SAMPLE] if text], list(columns))
    if unit is not None:
        name, keys = shlex.quote(str(column)), shlex.quote(",".join(_likely_keys(columns, column)))
        raise UserError(
            f"the table has a {unit} on each row, and each would be read as a sentence of its own. To read a "
            f"text's rows together, name the columns that they share, such as --column {name} "
            f"--group-by {keys}; to read each row alone, add --per token"
        )


def _unit(texts: list[str], names: list[str]) -> str | None:
    if len(texts) < FEWEST_ROWS:
        return None
    if sum(not MANY_WORDS(text) for text in texts) >= 0.9 * len(texts):
        return "word"
    ends = [bool(ENDS_A_SENTENCE(text)) for text in texts]
    going_on = sum(not end and text[0].islower() for end, text in zip(ends, texts[1:], strict=False))
    has_boundaries = any(ends) or any(text[0].isupper() for text in texts)
    run_on = has_boundaries and going_on >= 0.4 * len(texts)
    named = any(NAMES_A_REGION(name_key(name)) for name in names) and sum(ends) <= len(texts) / 2
    is_short = sum(len(text.split()) for text in texts) <= 5 * len(texts)
    return "region" if is_short and (run_on or named) else None


def _likely_keys(columns: Columns, column: str) -> list[str]:
    """Conditions and readers, and the columns that seldom change but add boundaries of their own."""
    keys: list[str] = []
    boundaries: set[int] = set()
    for name, whole in columns.items():
        cells = cells_of(whole[:SAMPLE])
        changes = {row for row, changed in enumerate(map(operator.ne, cells, cells[1:])) if changed}
        may_group = name != column and None not in cells and not NAMES_A_REGION(name_key(name))
        if name != column and tells_versions_apart(name, whole):
            keys.append(str(name))
        elif may_group and len(changes) <= len(cells) / 2 and not changes <= boundaries:
            keys.append(str(name))
            boundaries |= changes
    return keys
