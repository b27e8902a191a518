"""Reads options from a TOML file. Keys are long option names; a table named for a command applies to it alone."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from ortfuzz.fuzz.cli.commands import application
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.vetting import near_match


def read_defaults(path: Path) -> dict[str, dict[str, Any]]:
    """The defaults for each command, by the names of its parameters."""
    group: Any = typer.main.get_command(application())
    commands = group.commands
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read the options in {path}: {error}") from error
    options = {
        name: {flag[2:]: parameter for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        for name, command in commands.items()
    }
    tables = {key: value for key, value in data.items() if key in commands and isinstance(value, dict)}
    shared = {key: value for key, value in data.items() if key not in tables}
    _refuse_unknown(path, "", shared, {key for known in options.values() for key in known})
    defaults: dict[str, dict[str, Any]] = {}
    for name, known in options.items():
        _refuse_unknown(path, f"{name}.", tables.get(name, {}), set(known))
        # Outside a table, `out` is the store, which `report` and `export` take as an argument.
        meant = {**known, "out": commands[name].params[0]} if name in ("report", "export") else known
        given = [(key, value, meant[key]) for key, value in shared.items() if key in meant]
        given += [(key, value, known[key]) for key, value in tables.get(name, {}).items()]
        defaults[name] = {option.name: _shaped(path, key, value, option.multiple) for key, value, option in given}
    return defaults


def _shaped(path: Path, key: str, value: Any, repeatable: bool) -> Any:
    if isinstance(value, dict) or (isinstance(value, list) and not repeatable):
        raise BadInput(f"{path}: {key!r} takes {'a list of values' if repeatable else 'a single value'}")
    values = [each if isinstance(each, bool) else str(each) for each in (value if isinstance(value, list) else [value])]
    return values if repeatable else values[0]


def _refuse_unknown(path: Path, prefix: str, given: Mapping[str, Any], known: set[str]) -> None:
    for key in given.keys() - known:
        raise BadInput(f"{path}: unknown key {prefix + key!r}{near_match(key, known)}")
