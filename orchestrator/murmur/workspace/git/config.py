"""Parses and writes git config, and picks the few of the user's settings that a sandbox is given."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from murmur.workspace.git.program import Git  # a session with no repository has no use for it

Setting = tuple[str, str]

# These say how to read the files and the refs. None names a program, a path or a URL.
_SAFE_KEYS = re.compile(
    r"core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|safecrlf|sparsecheckout(cone)?)"
    r"|index\.sparse|user\.(name|email)|status\.showuntrackedfiles|diff\.ignoresubmodules"
    r"|(branch\.[^:]+\.(remote|merge)|remote\.[^:]+\.(fetch|promisor)|submodule\.[^:]+\.(active|ignore))"
)


def parse_settings(listing: str) -> list[Setting]:
    """Parses the output of `git config --list --null`."""
    entries = (entry.partition("\n") for entry in listing.split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def settings_in(text: str, git: "Git") -> list[Setting]:
    """Parses the text of a config file. Git only parses it: it obeys none of it, and follows no include."""
    listing = git.isolated().run("config", "--file", "-", "--no-includes", "--list", "--null", stdin=os.fsencode(text))
    return parse_settings(os.fsdecode(listing))


def safe_settings(settings: Iterable[Setting]) -> Iterator[Setting]:
    """The settings that are safe to give to a sandbox."""
    for key, value in settings:
        is_url = key.endswith(".remote") and ":" in value
        if _SAFE_KEYS.fullmatch(key) and not is_url:
            yield key, value


def object_format_settings(object_format: str) -> list[Setting]:
    """The settings that declare a repository's object format."""
    if object_format == "sha1":
        return [("core.repositoryformatversion", "0")]
    return [("core.repositoryformatversion", "1"), ("extensions.objectformat", object_format)]


def render_settings(settings: Iterable[Setting]) -> str:
    lines = []
    for key, value in settings:
        section, *middle, name = key.split(".")
        header = f"{section} {_quoted('.'.join(middle))}" if middle else section
        lines.append(f"[{header}]\n\t{name} = {_quoted(value)}\n")
    return "".join(lines)


def as_path(value: str, base: Path) -> Path:
    return base / os.path.expanduser(value)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
