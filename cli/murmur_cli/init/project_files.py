"""Reads a project's TOML and YAML files, in which any value may be of a type that its tool would refuse."""

import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from murmur.errors import MurError
from murmur.text import read_capped, read_text

MAX_LOCK_BYTES = 256 << 20
Toml = dict[str, Any]


def table(settings: object, *names: str) -> dict[str, Any]:
    """The map that lies under these keys of a parsed file. It is empty if anything else is there."""
    for name in names:
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def texts_under(settings: object, keys: Collection[str], key: str = "") -> Iterator[str]:
    """The strings that a parsed file has under any of these keys, at any depth."""
    if isinstance(settings, str) and key in keys:
        yield settings
    for name, inner in (*table(settings).items(), *((key, each) for each in listed(settings))):
        yield from texts_under(inner, keys, name)


def member_folders(folder: Path, patterns: object, file: str) -> list[str]:
    """The folders inside `folder` that hold `file` and match a workspace's patterns. One with `!` leaves some out."""
    wanted: set[Path] = set()
    unwanted: set[Path] = set()
    for pattern in map(str, listed(patterns)):
        try:
            found = {path.parent.relative_to(folder) for path in folder.glob(f"{pattern.removeprefix('!')}/{file}")}
        except (ValueError, NotImplementedError):  # the last is for an absolute pattern
            continue
        (unwanted if pattern.startswith("!") else wanted).update(found)
    inside = [path for path in wanted - unwanted if path.parts and not {"..", "node_modules"} & {*path.parts}]
    return sorted(path.as_posix() for path in inside)


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's map, which is empty if there is no file. Raises MurError for one that is not YAML."""
    try:
        return table(yaml.safe_load(read_text(path))) if path.is_file() else {}
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1  # its own text could show a token
        raise MurError("E-MAN-002", f"{path}:{line}: this is not YAML", "mend it, and run `mur init` again") from None


def read_toml(path: Path) -> Toml:
    """The file's content, which is empty if there is no file. Raises MurError for one that is not TOML."""
    try:
        return tomllib.loads(read_capped(path, MAX_LOCK_BYTES).decode("utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise MurError("E-MAN-002", f"{path}: {error}", "mend it, and run `mur init` again") from None
