"""Users' text on a terminal."""


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that they cannot drive the terminal."""
    return text.translate(_CONTROLS)


_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}
