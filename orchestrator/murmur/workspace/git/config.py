"""Git's settings as data, and those few of the user's that a sandbox is given."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from murmur.workspace.git.program import Git

Setting = tuple[str, str]

# They say how to read the files and the refs. None names a program, a path or a URL.
_SHOWN = re.compile(
    r"core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|safecrlf|sparsecheckout(cone)?)"
    r"|index\.sparse|user\.(name|email)|status\.showuntrackedfiles|diff\.ignoresubmodules"
    r"|(branch\.[^:]+\.(remote|merge)|remote\.[^:]+\.(fetch|promisor)|submodule\.[^:]+\.(active|ignore))"
)


def parse_settings(listing: str) -> list[Setting]:
    """From `git config --list --null`."""
    entries = (entry.partition("\n") for entry in listing.split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def settings_in(text: str, git: Git) -> list[Setting]:
    """Git only parses the text: it obeys none of it, and follows no include."""
    listing = git.apart().run("config", "--file", "-", "--no-includes", "--list", "--null", stdin=os.fsencode(text))
    return parse_settings(os.fsdecode(listing))


def shown_settings(settings: Iterable[Setting]) -> Iterator[Setting]:
    for key, value in settings:
        is_url = key.endswith(".remote") and ":" in value
        if _SHOWN.fullmatch(key) and not is_url:
            yield key, value


def format_settings(object_format: str) -> list[Setting]:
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
