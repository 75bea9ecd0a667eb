"""The rules of `.gitignore`, and where they come from."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from murmur.links import real_path
from murmur.workspace.git.files import global_config_files, read_regular_bytes, user_config_path
from murmur.workspace.git.index import GitIndex
from murmur.workspace.snapshots.snapshot import RuleFile, Rules

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".gitignore"


def rule_file(folder: str | Path, data: bytes) -> Rules:
    """The rules of one ignore file, whose patterns start from `folder`."""
    return (RuleFile(os.path.join(folder, ""), data.decode("utf-8-sig", "surrogateescape")),) if data else ()


def repository_rules(repository: GitIndex) -> Rules:
    """The rules that hold throughout a repository: the user's global ones, and `info/exclude`."""
    return rule_file(repository.top, _users_rules()) + rule_file(repository.top, repository.excludes)


def inherited_rules(workdir: Path, repository: GitIndex | None) -> Rules:
    """The rules that come from above the workdir. There are none if they would ignore all of it."""
    if not repository:
        return ()
    rules = repository_rules(repository)
    for folder in reversed(workdir.parents):
        if folder.is_relative_to(repository.top):
            rules += rule_file(folder, read_regular_bytes(folder / IGNORE_FILE))
    return () if matches(rules, f"{workdir}/") else rules


def matches(rules: Rules, path: str) -> bool:
    """Whether the rules ignore `path`, which is absolute, and ends in a slash if it is a folder."""
    for base, text in reversed(rules):
        inside = path.removeprefix(base).replace("\n", "\0")  # to a regular expression, a newline ends the name
        if (verdict := _compiled(text).check_file(inside).include) is not None:
            return verdict
    return False


@lru_cache(maxsize=256)
def _compiled(text: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # not needed by a snapshot that meets no new name

    patterns: list[Any] = []
    for line in text.replace("\r\n", "\n").split("\n"):
        with suppress(ValueError, re.error):  # git passes over a bad pattern too
            patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
    return GitIgnoreSpec(patterns, backend="simple")


def _users_rules() -> bytes:
    """Reads the user's `core.excludesFile`. Git is not asked for its path, since PATH may lead into the workdir."""
    config = b"\n".join(read_regular_bytes(real_path(file)) for file in global_config_files())
    named = re.findall(rb'(?im)^\s*excludesfile\s*=\s*"?([^"#;\r\n\0]+)', config)
    path = Path(os.path.expanduser(os.fsdecode(named[-1].strip()))) if named else user_config_path("ignore")
    return read_regular_bytes(real_path(path))
