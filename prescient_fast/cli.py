"""The `prescient` command."""

import sys

import typer

from prescient_fast.errors import UserError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _commands() -> None:
    """Train LSTM language models, study them and put them to work."""


def main() -> None:
    try:
        app()
    except UserError as error:
        sys.exit(f"error: {error}")
