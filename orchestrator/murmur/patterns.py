"""Finds the paths below a folder that a list of gitignore patterns matches."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

MANY_ENTRIES = 32  # a folder with more than these, all of which match, is itself the match

_ANY_DEPTH = "**"


class _Rule(NamedTuple):
    """What is left of one pattern, once a search has entered some of its folders."""

    line: int
    names: tuple[re.Pattern[str] | None, ...]  # None stands for any number of folders
    is_exception: bool
    folders_only: bool


class Patterns:
    """Gitignore patterns, matched a name at a time so that a search enters only the folders where one can match.

    Raises ValueError for a pattern that git would pass over in silence.
    """

    def __init__(self, lines: Sequence[str]) -> None:
        self._rules = set(map(_parse, range(len(lines)), lines))

    def find(self, top: Path, skipped: Container[str] = ()) -> Iterator[Path]:
        """Yields each match, but none inside another. `skipped` holds names, and paths from `top` with a leading slash.

        A link to a folder is never entered by `**`, so no loop is followed.
        """
        pending = [("/", self._rules)]
        while pending:
            prefix, rules = pending.pop()
            folder = f"{top}{prefix}"
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError:
                if prefix != "/" and os.path.isdir(folder):
                    yield Path(folder)  # a match may be in it, and a command could unlock it
                continue
            deep = {rule for rule in rules if not rule.names[0]}
            matched: dict[str, bool] = {}
            below = {name: deep for name, entry in entries.items() if entry.is_dir(follow_symlinks=False)}
            for rule in sorted(rules, key=lambda each: each.line):  # the last that matches decides
                regex, *rest = rule.names[1:] if rule in deep else rule.names
                assert regex
                for name in filter(regex.search, entries):
                    if (rest or rule.folders_only) and not os.path.isdir(entries[name]):
                        continue
                    if rest:
                        below[name] = below.get(name, set()) | {rule._replace(names=tuple(rest))}
                    else:
                        matched[name] = not rule.is_exception
            wanted = [name for name in {*matched, *below} if name not in skipped and prefix + name not in skipped]
            found = [name for name in wanted if matched.get(name)]
            if prefix != "/" and len(found) == len(entries) > MANY_ENTRIES:
                yield Path(folder)
                continue
            yield from (Path(folder, name) for name in found)
            for name in wanted:
                if not matched.get(name) and any(not rule.is_exception for rule in below.get(name, ())):
                    pending.append((f"{prefix}{name}/", below[name]))


def literal(path: str) -> str:
    """The pattern for this relative path. What no line of text can spell, such as a line break, becomes `?`."""
    escaped = re.sub(r"[\\*?\[ !#]", r"\\\g<0>", path)
    return "".join(each if each.isprintable() else "?" for each in re.sub(r"\\ $", "?", escaped))


def _parse(number: int, line: str) -> _Rule:
    pattern = line.removeprefix("!")
    names = [name for name in pattern.split("/") if name]
    if not names or line.startswith("#") or "\n" in line:
        raise ValueError(line)
    if "/" not in pattern.rstrip("/"):
        names.insert(0, _ANY_DEPTH)
    if names[-1] == _ANY_DEPTH:
        names.append("*")
    names = [name for name, after in zip(names, [*names[1:], ""], strict=True) if not name == after == _ANY_DEPTH]
    regexes = tuple(None if name == _ANY_DEPTH else _name_regex(name) for name in names)
    return _Rule(number, regexes, line.startswith("!"), pattern.endswith("/"))


def _name_regex(name: str) -> re.Pattern[str]:
    try:
        regex = GitIgnoreSpec.from_lines([f"/{name}"], backend="simple").patterns[0].regex
    except re.error:
        regex = None
    if not regex:
        raise ValueError(name)
    return regex
