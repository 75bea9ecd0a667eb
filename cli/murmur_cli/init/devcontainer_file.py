"""Finds and parses a project's `devcontainer.json`, and fills in the variables of its values."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from murmur.errors import MurError
from murmur.text import decode_text, join_surrogates, read_capped, shorten
from murmur.workspace.layout import WORKSPACE

MAX_BYTES = 256 << 10  # json5 takes some seconds for this much

_HINT = "correct it, or pass --no-devcontainer"
_VARIABLE = re.compile(r"\$\{(\w+)(?::([^:}]*)(?::([^}]*))?)?\}")


class UnusableError(ValueError):
    """A value cannot go into the manifest. The message says why."""


def find_devcontainers(folder: Path) -> list[Path]:
    """The files in the three places that the specification names, in its order of precedence."""
    places = [folder / ".devcontainer/devcontainer.json", folder / ".devcontainer.json"]
    return [*filter(os.path.isfile, [*places, *sorted(folder.glob(".devcontainer/*/devcontainer.json"))])]


@dataclass(frozen=True)
class DevcontainerFile:
    """A parsed `devcontainer.json`. It may come from a stranger, so nothing of the host's is given to its values."""

    path: Path
    project: Path  # resolved
    settings: dict[str, Any]

    @classmethod
    def read(cls, path: Path, project: Path) -> "DevcontainerFile":
        """Raises MurError if the file is not a JSON object, with or without comments."""
        import json5

        if not path.resolve().is_relative_to(project.resolve()):
            raise MurError("E-CAP-002", f"{path} is a link that leads out of the project", _HINT)
        if len(data := read_capped(path, MAX_BYTES)) > MAX_BYTES:
            raise MurError("E-IO-003", f"{path} is over the limit of {MAX_BYTES >> 10} KiB", _HINT)
        try:
            settings = json5.loads(decode_text(data, str(path)))
        except ValueError as error:
            line, problem = re.findall(r"^(?:<string>(:\d+) )?(.*)", str(error), re.DOTALL)[0]
            raise MurError("E-MAN-002", f"{path}{line}: not valid JSON: {problem}", _HINT) from None
        except RecursionError:
            raise MurError("E-MAN-002", f"{path} is nested too deeply", _HINT) from None
        if not isinstance(settings, dict):
            raise MurError("E-MAN-002", f"{path} does not hold a JSON object", _HINT)
        return cls(path, project.resolve(), settings)

    def text(self, value: object, container_env: Mapping[str, str] | None = None) -> str:
        """A value with its variables filled in. Any other `${NAME}` stays, as for a shell. Raises UnusableError."""
        if not isinstance(value, str | int | float):
            raise UnusableError("it is not text")
        written = value if isinstance(value, str) else json.dumps(value)
        text = _VARIABLE.sub(lambda variable: self._value(variable, container_env or {}), written)
        text = join_surrogates(text, "replace")  # json5 leaves the two halves of an escaped pair apart
        if "\0" in text:
            raise UnusableError("it holds a NUL")
        return text

    @property
    def mount_target(self) -> str | None:
        """Where `workspaceMount` puts the project, or None if it is absent or mounts something else."""
        fields = (each.strip().partition("=") for each in str(self.settings.get("workspaceMount")).split(","))
        mount = {name: value for name, _, value in fields}
        if (mount.get("source") or mount.get("src")) == "${localWorkspaceFolder}":
            with suppress(UnusableError):
                return (
                    self.text(mount.get("target") or mount.get("dst") or mount.get("destination")).rstrip("/") or None
                )
        return None

    def relocated(self, text: str) -> str:
        """A text in which each path into the project, as the dev container has it, is the path in a sandbox."""
        folder = self.mount_target or f"/workspaces/{self.project.name}"
        return re.sub(rf"(?<![\w./~}}-]){re.escape(folder)}(?![\w.-])", str(WORKSPACE), text)

    def project_path(self, value: object) -> str:
        """A path that starts from the file's folder, as one from the project's. Raises UnusableError."""
        if isinstance(value, str):
            value = value.replace("${localWorkspaceFolder}", str(self.project))
        path = Path(os.path.realpath(self.path.parent / self.text(value)))
        if not path.is_relative_to(self.project):
            raise UnusableError(f"{path} is outside the project")
        relative = path.relative_to(self.project).as_posix()
        if relative != relative.strip():  # the manifest would drop the spaces, and so name another path
            raise UnusableError("its name starts or ends with a space")
        return f"./{relative}" if relative.startswith("~") else relative

    def _value(self, variable: re.Match[str], container_env: Mapping[str, str]) -> str:
        kind, name, default = variable.groups()
        match kind:
            case "containerWorkspaceFolder":
                return str(WORKSPACE)
            case "containerWorkspaceFolderBasename":
                return WORKSPACE.name
            case "localWorkspaceFolderBasename":
                return self.project.name
            case "containerEnv" if name in container_env:
                return container_env[name]
            case "containerEnv" | "localEnv" | "env" if default is not None:
                return default
            case "localEnv" | "env" if name:
                raise UnusableError(f"it would give the sandbox your own ${shorten(name, 80)}")
            case "containerEnv" | "localWorkspaceFolder" | "devcontainerId":
                raise UnusableError(f"{shorten(variable[0], 80)} has no value here")
        return variable[0]
