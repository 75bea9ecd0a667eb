"""`${NAME}` in a manifest, from the environment or from the `.env` beside it."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.text import read_text

ENV_FILE = ".env"
TOKEN_VARIABLE = "MURMUR_A2A_TOKEN"

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


class UnsetVariableError(LookupError):
    """A `${NAME}` with no default refers to a variable that is unset or empty."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces each `${NAME}` and `${NAME:-default}`. An empty variable counts as unset, as `:-` has it in a shell."""

    def value(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        if not variables.get(name) and default is None:
            raise UnsetVariableError(name)
        return variables.get(name) or default

    return _REFERENCE.sub(value, text)


def read_variables(env_file: Path | None, notify: Notify) -> dict[str, str]:
    """The variables of `env_file` with the real environment over them, which is not changed.

    A folder named `.env` is not ours to read.
    """
    from_file = _parse(env_file, notify) if env_file and env_file.exists() and not env_file.is_dir() else {}
    return from_file | {name: value for name, value in _users_environment().items() if value}


def _users_environment() -> dict[str, str]:
    """The environment as the user gave it. `mur` disables pydantic's plugins for itself, not for a rig's programs."""
    environment = dict(os.environ)
    if (saved := environment.pop("MURMUR_SAVED_PYDANTIC_DISABLE_PLUGINS", None)) is not None:
        environment["PYDANTIC_DISABLE_PLUGINS"] = saved
    return environment


def _parse(path: Path, notify: Notify) -> dict[str, str]:
    """Parses a `.env` file. Of two values for one name the last counts, as it does for other programs that read it."""
    from dotenv.parser import parse_stream  # the one entry point that reports a bad line

    variables: dict[str, str] = {}
    lines: dict[str, int] = {}
    for name, value, original, is_bad in parse_stream(io.StringIO(read_text(path))):
        line = original.line + original.string.removesuffix(original.string.lstrip()).count("\n")
        if is_bad or (name and value is None):
            raise MurError("E-IO-003", f"{path}:{line}: not a NAME=value line", "fix it, or pass --no-env-file")
        if name and value is not None:
            if variables.get(name, value) != value:
                notify(Notice("warning", f"{path}:{line}: {name}: repeated; line {lines[name]} is ignored", "keep one"))
            variables[name], lines[name] = value, line
    return variables
