"""What a project needs of its sandbox, and how the user's own package tools are asked about it."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from murmur.manifest.ports import PortMapping
from murmur.network.advice import entry_for
from murmur.network.entries import Destination, parse_destination
from murmur.network.host_secrets import is_private
from murmur.trace.events import Network

COMMAND_SECONDS = 30
TOOLS = "~/.tools"  # where set-up puts a package manager that the image lacks
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\??\}")


@dataclass
class NeededSecret:
    """A variable that holds a credential."""

    what: str  # the user is to put in it
    urls: list[str]  # to which it is sent in a header; an empty one stands for any other use


@dataclass
class ProjectNeeds:
    """What a project needs in its manifest. The detector of each language adds to it."""

    kinds: list[str] = field(default_factory=list)
    run: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)
    hide: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, NeededSecret] = field(default_factory=dict)  # by their variables
    unverified: set[str] = field(default_factory=set)  # hosts whose certificates the user's tools do not check
    for_agent: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    devcontainer: str | None = None  # the file that gave the fields below
    image: str | None = None
    dockerfile: dict[str, Any] = field(default_factory=dict)
    needs_copy: bool = False  # whether the build reads the whole project, which then cannot be worked on in place
    user: str | None = None
    ports: list[PortMapping] = field(default_factory=list)
    devcontainer_run: list[str] = field(default_factory=list)  # after `run`
    devcontainer_env: dict[str, str] = field(default_factory=dict)  # under `env`

    @property
    def has_image(self) -> bool:
        """Whether the sandbox has an image of the project's own, and not the default one."""
        return bool(self.image or self.dockerfile)

    @property
    def is_project(self) -> bool:
        return bool(self.kinds or self.devcontainer)

    def add_tool(self, is_present: str, install: str) -> None:
        """Installs a program in `TOOLS` unless the command `is_present` succeeds, and puts that folder on PATH."""
        self.run.append(f"{is_present} || {install}")
        self.env["PATH"] = TOOLS.replace("~", "${HOME}") + "/bin:${PATH}"

    def add_secret(self, name: str, what: str, *urls: str) -> None:
        """Adds a secret that is sent in a header to these URLs. With none, it is used in some other way."""
        self.secrets.setdefault(name, NeededSecret(what, [])).urls += urls or [""]

    def free_name(self, name: str) -> str:
        """A name like `name` that no secret has yet."""
        return f"{name}_{len(self.secrets) + 1}" if name in self.secrets else name

    def add_url_secrets(self, written: str, what: str, url: str) -> None:
        """Adds each `${NAME}` in the written form of a URL. Only its password travels in a header."""
        password = re.search(r"://(?:[^/:@]*:)?([^/@]*)@", written)
        for name in VARIABLE.findall(written):
            self.add_secret(name, what, *([url] if password and password[1] == f"${{{name}}}" else []))

    def add_login(self, prefix: str, index: str, url: str, *, is_required: bool) -> None:
        """Adds the variables in which uv or Poetry looks for an index's credentials, if they are set or required."""
        names = {
            part: re.sub(r"[^A-Z0-9]", "_", f"{prefix}_{index}_{part}".upper()) for part in ("username", "password")
        }
        used = {part: name for part, name in names.items() if is_required or os.environ.get(name)}
        for part, name in used.items():
            is_token = part == "password" or "password" not in used
            self.add_secret(name, f"your {part} for the index {index}", *([url] if is_token else []))

    def secret_hosts(self, name: str) -> list[str]:
        """The `hosts` of a secret. There are none if the gate could not put it into every request that needs it."""
        places = list(map(_destination, self.secrets[name].urls))
        hosts = [
            str(each).removesuffix(":443")
            for each in places
            if each
            and is_private(each, {})
            and not (each.scheme == "https" and self.unverified & {each.host, str(each)})
        ]
        return list(dict.fromkeys(hosts)) if len(hosts) == len(places) else []

    def allow_host(self, url: str) -> None:
        """Allows the host of a URL. Anything else, such as a folder, needs no entry."""
        place = _destination(url)
        entry = place and entry_for(Network(host=place.host, port=place.port, scheme=place.scheme))
        if entry and entry not in self.allow:
            self.allow.append(entry)


def _destination(url: str) -> Destination | None:
    if origin := re.match(r"(https?://)(?:[^/]*@)?([^/?#\s]+)", url):
        with suppress(ValueError):
            return parse_destination(origin[1] + origin[2])
    return None


def has_credentials(url: str) -> bool:
    return bool(re.search(r"://[^/\s]*@", url))


def shell_word(text: str) -> str:
    """Quotes text for the shell, which will still put in the value of each `${NAME}`."""
    pieces = enumerate(VARIABLE.split(text))
    return "".join(f'"${each}"' if index % 2 else shlex.quote(each) for index, each in pieces if each)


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
