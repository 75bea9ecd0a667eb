"""What a project needs of its sandbox, and how the user's own package tools are asked about it."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from murmur.network.advice import entry_for
from murmur.network.entries import parse_destination
from murmur.trace.events import Network

COMMAND_SECONDS = 30
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\??\}")


@dataclass
class ProjectNeeds:
    """What a project needs in its manifest. The detector of each language adds to it."""

    kinds: list[str] = field(default_factory=list)
    run: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)  # each variable, and what the user is to put in it
    for_agent: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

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
