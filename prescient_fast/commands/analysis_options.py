"""The options of the commands that put a model to work."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from prescient_fast.commands.options import numbers
from prescient_fast.errors import UserError

if TYPE_CHECKING:
    from prescient_fast.analysis.interventions import Intervention

# A list, so that a second one can be refused rather than win.
Column = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="The column of a table that holds the text. Its others are kept."),
]
GroupBy = Annotated[
    list[str] | None,
    Option(
        metavar="NAMES", help="Read rows that agree in these columns as one text, such as item,condition."
    ),
]
Tokenize = Annotated[
    str, Option(help="auto splits words as the model's corpus was split; spaces never does.")
]
BatchSize = Annotated[
    int | None, Option(min=1, help="The most sentences to read at once.", show_default="2048")
]
Silence = Annotated[
    list[str] | None,
    Option(metavar="LAYER:UNITS", help="Hold units at zero, such as 2:0,7,10-19. May be repeated."),
]
Intervene = Annotated[
    list[str] | None,
    Option(
        metavar="SETTINGS",
        help='Change a state, such as: layer=2, at="up to", source="She ran up to". May be repeated.',
    ),
]
SETTINGS = ("layer", "units", "state", "at", "source", "source_at", "mean_of")


def only(names: list[str] | None, option: str) -> str | None:
    if names and names[1:]:
        raise UserError(f"{option} was given {len(names)} times, and takes one column")
    return names[0] if names else None


def interventions(intervene: list[str] | None, silence: list[str] | None) -> list["Intervention"]:
    settings = [*map(_settings, intervene or [])]
    for choice in silence or []:
        layers, colon, units = choice.partition(":")
        if not colon:
            raise UserError(f"--silence needs a layer and its units, such as 2:0,7,10-19, not {choice!r}")
        settings += [
            {"layer": layer, "units": numbers(units, "--silence")} for layer in numbers(layers, "--silence")
        ]

    from prescient_fast.analysis.interventions import Intervention

    return [Intervention(**each) for each in settings]


def _settings(text: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(f"settings = {{{text}}}")["settings"]
    except tomllib.TOMLDecodeError as error:
        raise UserError(f'--intervene needs settings such as layer=2, at="up to", not {text!r}') from error
    if "layer" not in settings or settings.keys() - SETTINGS:
        raise UserError(f"--intervene needs a layer, and takes only {', '.join(SETTINGS)}: not {text!r}")
    if isinstance(settings.get("units"), str):
        settings["units"] = numbers(settings["units"], "--intervene")
    if "mean_of" in settings:
        settings["mean_of"] = Path(str(settings["mean_of"]))
    return settings
