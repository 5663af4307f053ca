"""Settings from a preset, then a TOML file, then options. Every key and value is checked."""

import dataclasses
import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from prescient_fast.corpus.text import read_lines
from prescient_fast.errors import UserError
from prescient_fast.study.settings import Settings

PRESETS = Path(__file__).parent / "presets"
FOR_ITS_OWN_TEXT = ("corpus.max_vocabulary", "threads")  # what a preset does not impose on other text
KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def load_settings(
    preset: str = "demo", file: Path | None = None, options: Mapping[str, Any] | None = None
) -> Settings:
    """`options` has keys such as `recipe.epochs`."""
    presets = sorted(path.stem for path in PRESETS.glob("*.toml"))
    if preset not in presets:
        raise UserError(f"--preset must be one of {', '.join(presets)}, not {preset!r}")
    values, changes = _read(PRESETS / f"{preset}.toml"), (_read(file) if file else {}) | dict(options or {})
    if changes.get("corpus.data", values["corpus.data"]) != values["corpus.data"]:
        values = {key: value for key, value in values.items() if key not in FOR_ITS_OWN_TEXT}
    values |= changes
    known = dict(flatten(dataclasses.asdict(Settings())))
    for key in sorted(values.keys() - known.keys()):
        raise UserError(f"there is no setting {key!r}; {_suggest(key, known)}")
    return _build(Settings, values, "")


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """`recipe.rate=0.01` as a key and a value. Text needs no quotes."""
    key, equals, value = assignment.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, not {assignment!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(flatten(tomllib.loads("\n".join(read_lines(file)))))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file} is not valid TOML: {error}") from error


def _suggest(key: str, known: Iterable[str]) -> str:
    elsewhere = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
    close = elsewhere or difflib.get_close_matches(key, list(known), n=1, cutoff=0.5)
    return f"did you mean {' or '.join(close)}?" if close else "docs/training.md lists them all"


def _build(table: Any, values: Mapping[str, Any], prefix: str) -> Any:
    given = {}
    for name, kind in get_type_hints(table, include_extras=True).items():
        key = prefix + name
        if dataclasses.is_dataclass(kind):
            given[name] = _build(kind, values, f"{key}.")
        elif key in values:
            given[name] = _convert(key, values[key], kind)
    return table(**given)


def _convert(key: str, value: Any, kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):  # `X | None`, and TOML cannot say None
        return _convert(key, value, arguments[0])
    if origin is tuple:
        if not isinstance(value, list | tuple) or not value:
            raise UserError(f"{key} must be a list such as [1, 2], not {value!r}")
        return tuple(_convert(key, item, arguments[0]) for item in value)
    if origin is Annotated:
        number, limits = _convert(key, value, arguments[0]), arguments[1]
        if not limits.low <= number < limits.high:
            raise UserError(f"{key} must be {limits.meaning}, not {value!r}")
        return number
    if origin is Literal:  # its table names the choices
        kind = str
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise UserError(f"{key} must be {KINDS[kind]}, not {value!r}")
    return kind(value)
