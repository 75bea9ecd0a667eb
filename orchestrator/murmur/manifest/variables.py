"""`${NAME}` in a manifest, from the environment or from the `.env` beside it."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from murmur.errors import Notify
from murmur.manifest.env_file import read_env_file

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


def references(data: object) -> Iterator[str]:
    """The name in each `${NAME}` of a parsed document."""
    if isinstance(data, str):
        yield from (reference[1] for reference in _REFERENCE.finditer(data))
    elif isinstance(data, dict | list):
        for inner in data.values() if isinstance(data, dict) else data:
            yield from references(inner)


def read_variables(env_file: Path | None, notify: Notify, wanted: Collection[str] | None = None) -> dict[str, str]:
    """The variables of `env_file` with the real environment over them, which is not changed.

    If the environment has all the `wanted` names, a `.env` that is a pipe is left alone. None wants every name.
    """
    environment = {name: value for name, value in _users_environment().items() if value}
    is_needed = wanted is None or any(name not in environment for name in wanted)
    return (read_env_file(env_file, notify, is_needed=is_needed) if env_file else {}) | environment


def _users_environment() -> dict[str, str]:
    """The environment as the user gave it. `mur` disables pydantic's plugins for itself, not for a rig's programs."""
    environment = dict(os.environ)
    if (saved := environment.pop("MURMUR_SAVED_PYDANTIC_DISABLE_PLUGINS", None)) is not None:
        environment["PYDANTIC_DISABLE_PLUGINS"] = saved
    return environment
