"""A YAML file as plain data, by the rules of YAML 1.2, with the line of every key."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from murmur.errors import MurError
from murmur.text import read_text

Key = tuple[str | int, ...]

MAX_DEPTH = 64
MAX_VALUES = 200_000  # after aliases are expanded, which can multiply a small file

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
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


@dataclass(frozen=True)
class Document:
    path: Path
    data: object
    lines: dict[Key, int]
    text: str = ""

    def place(self, key: Key) -> str:
        """`file:line: key`. A key that is absent gets the line of the nearest one above it."""
        present = next((key[:end] for end in range(len(key), 0, -1) if key[:end] in self.lines), ())
        where = f"{self.path}:{self.lines.get(present, 1)}"
        return f"{where}: {format_key(key)}" if key else where


def read_document(path: Path, hint: str | None = None) -> Document:
    """`hint` is for a file that is missing."""
    text = read_text(path, hint)
    try:
        roots = [root for root in yaml.compose_all(text, yaml.BaseLoader) if root.value != ""]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise MurError("E-MAN-002", f"{path}:{line}: a control character", "delete it") from None
    except RecursionError:
        raise MurError("E-MAN-002", f"{path}: nested more than {MAX_DEPTH} levels deep") from None
    builder = _Builder(path)
    if len(roots) > 1:
        raise builder.error(roots[1], "a second YAML document", "remove the --- line above it")
    return Document(path, builder.build(roots[0], ()) if roots else None, builder.lines, text)


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> MurError:
    mark = error.problem_mark or error.context_mark
    number = mark.line if mark else 0
    line = "".join(text.split("\n")[number : number + 1])
    if "\t" in line and "\\t" in str(error.problem):
        return MurError("E-MAN-002", f"{path}:{number + 1}: a tab, which YAML forbids here", "use spaces")
    problem = f"{path}:{number + 1}: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != number:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    if re.search(r"(^|[\s\[,])\*", line):
        return MurError("E-MAN-002", problem, 'quote a value that starts with *, as in "*.example.com"')
    return MurError("E-MAN-002", problem, "check the indentation, and quote a value that holds : # [ or {")


class _Builder:
    def __init__(self, path: Path) -> None:
        self.lines: dict[Key, int] = {}
        self._path = path
        self._values = 0

    def error(self, node: yaml.Node, problem: str, hint: str | None = None) -> MurError:
        return MurError("E-MAN-002", f"{self._path}:{node.start_mark.line + 1}: {problem}", hint)

    def build(self, node: yaml.Node, key: Key, depth: int = 0) -> object:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self.error(node, f"nested more than {MAX_DEPTH} levels deep, or an alias of itself")
        if self._values > MAX_VALUES:
            raise self.error(node, f"more than {MAX_VALUES:,} values once aliases are expanded")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.lines[*key, index] = item.start_mark.line + 1
            return [self.build(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return node.value if node.style else _plain_scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for name_node, value in node.value:
            name = name_node.value
            if not isinstance(name, str):
                raise self.error(name_node, "a key that is not text", "quote a value that starts with { or [")
            if name == "<<":
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(inherited := self.build(base, key, depth), dict):
                        raise self.error(name_node, "<< takes a map, or a list of maps")
                    merged = inherited | merged
                continue
            if name in own:
                problem = f"{format_key((*key, name))}: repeated; it is also on line {self.lines[*key, name]}"
                raise self.error(name_node, problem, "merge the two, or remove one")
            self.lines[*key, name] = name_node.start_mark.line + 1
            own[name] = self.build(value, (*key, name), depth)
        return merged | own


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
