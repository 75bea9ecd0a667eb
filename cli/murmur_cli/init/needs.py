"""What a project needs of its sandbox, and how the user's own package tools are asked about it."""

import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from murmur.network.advice import entry_for
from murmur.network.entries import parse_destination
from murmur.trace.events import Network

COMMAND_SECONDS = 30
MAX_LOCK_BYTES = 256 << 20
TOOLS = "~/.tools"  # where set-up puts a package manager that the image lacks
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\??\}")


@dataclass
class ProjectNeeds:
    """What a project needs in its manifest. The detector of each language adds to it."""

    kinds: list[str] = field(default_factory=list)
    run: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)
    hide: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)  # each variable, and what the user is to put in it
    for_agent: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_tool(self, is_present: str, install: str) -> None:
        """Installs a program in `TOOLS` unless the command `is_present` succeeds, and puts that folder on PATH."""
        self.run.append(f"{is_present} || {install}")
        self.env["PATH"] = TOOLS.replace("~", "${HOME}") + "/bin:${PATH}"

    def add_secret(self, name: str, what: str) -> str:
        """Adds a secret under a name like `name` that is still free, and returns that."""
        name = f"{name}_{len(self.secrets) + 1}" if name in self.secrets else name
        self.secrets[name] = what
        return name

    def add_login(self, prefix: str, index: str, *, is_required: bool) -> None:
        """Adds the variables in which uv or Poetry looks for an index's credentials, if they are set or required."""
        for part in ("username", "password"):
            name = re.sub(r"[^A-Z0-9]", "_", f"{prefix}_{index}_{part}".upper())
            if is_required or os.environ.get(name):
                self.secrets[name] = f"your {part} for the index {index}"

    def allow_host(self, url: str) -> None:
        """Allows the host of a URL. Anything else, such as a folder, needs no entry."""
        if not (origin := re.match(r"(https?://)(?:[^/]*@)?([^/?#\s]+)", url)):
            return
        try:
            place = parse_destination(origin[1] + origin[2])
        except ValueError:
            return
        entry = entry_for(Network(host=place.host, port=place.port, scheme=place.scheme))
        if entry and entry not in self.allow:
            self.allow.append(entry)


def has_credentials(url: str) -> bool:
    return bool(re.search(r"://[^/\s]*@", url))


def shell_word(text: str) -> str:
    """Quotes text for the shell, which will still put in the value of each `${NAME}`."""
    pieces = enumerate(VARIABLE.split(text))
    return "".join(f'"${each}"' if index % 2 else shlex.quote(each) for index, each in pieces if each)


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


def command_output(*command: str, folder: Path) -> str | None:
    """Runs a program of the user's, and returns its stdout. Returns None if it is not installed, or fails."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"npm_config_update_notifier": "false", "npm_config_logs_max": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COMMAND_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")
