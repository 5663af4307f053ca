"""Showing users' text so that it stays text."""

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0))
_REORDERING = (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
_SURROGATES = range(0xD800, 0xE000)
_SPELT_OUT = {code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *_REORDERING, *_SURROGATES)}


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that they cannot drive a terminal or a page."""
    return text.translate(_SPELT_OUT)


def spreadsheet_text(cell: str) -> str:
    """`cell` with an apostrophe before it, if a spreadsheet would run it as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
