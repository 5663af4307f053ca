"""Settings from a preset, then a TOML file, then options. Every key and value is checked."""

import dataclasses
import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from prescient_fast.corpus.text import read_lines
from prescient_fast.errors import UserError
from prescient_fast.study.settings import Settings, TuningSettings

PRESETS = Path(__file__).parent / "presets"
# What a preset does not impose on other text.
FOR_ITS_OWN_TEXT = ("corpus.max_vocabulary", "probes.sampled_vocabulary", "threads")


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
    if (
        isinstance(windows := values.get("probes.windows"), list)
        and windows
        and TuningSettings.window not in windows
    ):
        values.setdefault("tuning.window", windows[0])
    known = dict(flatten(dataclasses.asdict(Settings())))
    for key in sorted(values.keys() - known.keys()):
        raise UserError(f"there is no setting {key!r}; {_suggest(key, known)}")
    return _validated(values)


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


def _validated(values: Mapping[str, Any]) -> Settings:
    tables: dict[str, Any] = {}
    for key, value in values.items():
        table, _, name = key.rpartition(".")
        (tables.setdefault(table, {}) if table else tables)[name] = value
    try:
        return TypeAdapter(Settings).validate_python(tables)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        wanted = re.sub(r"^\w+ should", "must", first["msg"]).replace("tuple", "list")
        # A check of several settings together has its own message.
        message = first.get("ctx", {}).get("error") or f"{key} {wanted}, not {first['input']!r}"
        raise UserError(str(message)) from error
