"""A YAML file as plain data, by the rules of YAML 1.2, with the line of every key."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from murmur.errors import MurError
from murmur.manifest.yaml_errors import explain_yaml_error, syntax_error
from murmur.text import MAX_FILE_BYTES, join_surrogates, read_text, shorten

Key = tuple[str | int, ...]

MAX_DEPTH = 64
MAX_VALUES = 200_000  # after aliases are expanded, which can multiply a small file
MAX_CHARACTERS = MAX_FILE_BYTES  # likewise

_FAST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # PyYAML's wheels have libyaml
# All are valid: `{a:}`, an emoji as JSON escapes it, and a block of text that starts with a tab.
_REFUSED_BY_LIBYAML = re.compile("unexpected ':'|Unicode character escape|tab character where an indentation")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_TOO_MANY = f"more than {MAX_VALUES:,} values"

_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,40}|0o[0-7]{1,40}|0x[0-9a-fA-F]{1,40}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,40}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


class Spelled:
    """A number that remembers how it was written, so that `version: 1.10` can stay "1.10"."""

    spelling: str


class _Integer(int, Spelled):
    pass


class _Float(float, Spelled):
    pass


def format_key(key: Key) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{shorten(part, 256)}" for part in key)
    return "".join(parts).removeprefix(".")


@dataclass(frozen=True)
class Document:
    """A parsed YAML file: its data, and the line of each key, for errors."""

    path: Path
    data: object
    lines: dict[Key, int]
    text: str = ""

    def place(self, key: Key) -> str:
        """Formats a key's place as `file:line: key`. A key that is absent gets the line of the nearest one above it."""
        above: Key = ()
        line = 1
        for part in key:
            if part != 0 or (*above, 0) in self.lines:  # one value may stand for a list of one
                above = (*above, part)
                line = self.lines.get(above, line)
        where = f"{self.path}:{line}"
        return f"{where}: {format_key(key)}" if key else where


def read_document(path: Path, hint: str | None = None) -> Document:
    """Reads and parses a YAML file. `hint` is the fix to suggest if the file is missing."""
    return parse_document(read_text(path, hint), path)


def parse_document(text: str, path: Path) -> Document:
    """Parses YAML text. Raises MurError, with the line, for bad syntax or a file that is past a limit."""
    builder = _Builder(path)
    try:
        roots = builder.compose(text, _FAST_LOADER)
    except yaml.YAMLError as error:
        raise syntax_error(path, text, error) from None
    if len(roots) > 1:
        raise builder.error(roots[1].start_mark, "a second YAML document", "remove the --- line above it")
    return Document(path, builder.build(roots[0], ()) if roots else None, builder.lines, text)


class _Builder:
    """Turns YAML nodes into plain data, noting each key's line and enforcing the limits."""

    def __init__(self, path: Path) -> None:
        self.lines: dict[Key, int] = {}
        self._path = path
        self._values = 0
        self._characters = 0

    def error(self, mark: Any, problem: str, hint: str | None = None) -> MurError:
        return MurError("E-MAN-002", f"{self._path}:{mark.line + 1}: {problem}", hint)

    def compose(self, text: str, loader: Any) -> list[yaml.Node]:
        """Parses the text into the root nodes of its documents, without the empty ones."""
        try:
            self._check_limits(text, loader)
            return [root for root in yaml.compose_all(text, loader) if root.value != ""]
        except yaml.MarkedYAMLError as error:
            if "nesting depth" in str(error.problem):  # libyaml's own limit
                raise self.error(error.problem_mark, _TOO_DEEP) from None
            if loader is yaml.BaseLoader or not _REFUSED_BY_LIBYAML.search(str(error.problem)):
                raise
        return self.compose(text, yaml.BaseLoader)

    def _check_limits(self, text: str, loader: Any) -> None:
        """Checks the limits while holding nothing, so that a file past one is refused before it has cost much."""
        depth = nodes = 0
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            nodes += isinstance(event, yaml.NodeEvent)
            if depth > MAX_DEPTH:
                raise self.error(event.start_mark, _TOO_DEEP)
            if nodes > MAX_VALUES:
                raise self.error(event.start_mark, _TOO_MANY)
            if (getattr(event, "tag", None) or "").startswith("!"):  # the word after the ! would be lost
                hint = "quote a value that starts with !"
                raise self.error(event.start_mark, "a YAML tag, which means nothing here", hint)

    def build(self, node: yaml.Node, key: Key, depth: int = 0) -> object:
        self._count(node, depth)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.lines[*key, index] = item.start_mark.line + 1
            return [self.build(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return join_surrogates(node.value, "surrogatepass") if node.style else _plain_scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for name_node, value in node.value:
            name = name_node.value
            if not isinstance(name, str):
                raise self.error(
                    name_node.start_mark, "a key that is not text", "quote a value that starts with { or ["
                )
            self._count(name_node, depth)
            name = join_surrogates(name, "surrogatepass")
            if not name_node.style and not name.isascii() and (mistake := explain_yaml_error(name)):
                raise self.error(name_node.start_mark, *mistake)
            if name == "<<" and not name_node.style:
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(inherited := self.build(base, key, depth), dict):
                        raise self.error(name_node.start_mark, "<< takes a map, or a list of maps")
                    merged |= {each: inherited[each] for each in inherited if each not in merged}
                continue
            if name in own:
                problem = f"{format_key((*key, name))}: repeated; it is also on line {self.lines[*key, name]}"
                raise self.error(name_node.start_mark, problem, "merge the two, or remove one")
            self.lines[*key, name] = name_node.start_mark.line + 1
            own[name] = self.build(value, (*key, name), depth)
        return merged | own

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        if isinstance(node, yaml.ScalarNode):
            self._characters += len(node.value)
        elif depth >= MAX_DEPTH:
            raise self.error(node.start_mark, f"{_TOO_DEEP}, or an alias of itself")
        if self._values > MAX_VALUES:
            raise self.error(node.start_mark, f"{_TOO_MANY} once aliases are expanded")
        if self._characters > MAX_CHARACTERS:
            raise self.error(node.start_mark, f"more than {MAX_CHARACTERS >> 20} MiB of text once aliases are expanded")


def _plain_scalar(text: str) -> object:
    number: _Integer | _Float
    if _INTEGER.fullmatch(text):
        number = _Integer(text, 0 if text[:2] in ("0o", "0x") else 10)
    elif _FLOAT.fullmatch(text):
        number = _Float(text)
    else:
        return None if text in _NULLS else _BOOLEANS.get(text, text)
    number.spelling = text
    return number
