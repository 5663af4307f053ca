"""The `prescient` command."""

import io
import sys
from typing import NoReturn

import typer

from prescient_fast.commands.doctor import doctor
from prescient_fast.commands.extract import extract
from prescient_fast.commands.generate import generate
from prescient_fast.commands.import_ import import_
from prescient_fast.commands.pairs import pairs
from prescient_fast.commands.predict import predict
from prescient_fast.commands.probe import probe
from prescient_fast.commands.report import report
from prescient_fast.commands.score import score
from prescient_fast.commands.train import train
from prescient_fast.corpus.display import printable
from prescient_fast.errors import UserError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (train, probe, report, score, pairs, extract, predict, generate, import_, doctor):
    app.command(command.__name__.removesuffix("_"))(command)


@app.callback()
def _commands() -> None:
    """Train LSTM language models, study them and put them to work."""


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run a command and exit. Typer itself ends quietly on Ctrl-C and on a closed pipe."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr is: not every terminal has every letter
    try:
        status = app(arguments or ["--help"], prog_name="prescient", standalone_mode=False)
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    sys.exit(status or 0)


def _fail(message: str, status: int = 1) -> NoReturn:
    print("error:", printable(" ".join(message.split())), file=sys.stderr)
    sys.exit(status)
