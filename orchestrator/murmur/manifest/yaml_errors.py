"""Why a file is not YAML, in terms of what its author did."""

import re
from pathlib import Path

import yaml

from murmur.errors import MurError

_WIDE_SPACE = "[\xa0\u2002-\u200b\u202f\u3000]"  # web pages and word processors put these for a space
_COMMON_MISTAKES = (
    (rf" *(-|(- )?[\w.-]+:)?{_WIDE_SPACE}", "a no-break or other special space", "type a plain space in its place"),
    (r"[ -]*\t", "a tab, which YAML forbids here", "use spaces"),
    (r"(<{7}|={7}|>{7})( |$)", "a merge conflict's marker", "resolve the conflict"),
    (r" *```", "a Markdown fence", "remove the lines that start with ```"),
)


def explain_yaml_error(line: str) -> tuple[str, str] | None:
    """The problem and its fix, if a line starts in a way that its author cannot have meant."""
    return next(((problem, hint) for start, problem, hint in _COMMON_MISTAKES if re.match(start, line)), None)


def syntax_error(path: Path, text: str, error: yaml.YAMLError) -> MurError:
    """Turns PyYAML's error into one that names the line at fault, the likely mistake and its fix."""

    def at(index: int, problem: str, hint: str) -> MurError:
        return MurError("E-MAN-002", f"{path}:{index + 1}: {problem}", hint)

    if isinstance(error, yaml.reader.ReaderError):
        return at(text.count("\n", 0, text.find(chr(error.character))), "a control character", "delete it")
    assert isinstance(error, yaml.MarkedYAMLError)
    last = text.rstrip().count("\n")
    found = min(error.problem_mark.line, last) if error.problem_mark else 0
    began = min(error.context_mark.line, found) if error.context_mark else found
    lines = text.split("\n", found + 1)
    for index in (found, max(found - 1, 0), began):  # a parser often notices a line too late
        if mistake := explain_yaml_error(lines[index]):
            return at(index, *mistake)
    problem = f"{error.problem} ({error.context} from line {began + 1})" if began < found else str(error.problem)
    if "escape" in problem or "hex" in problem:
        return at(found, problem, "write a value that holds a \\ in single quotes")
    if re.search(r"(^|[\s\[,])\*", lines[found]):
        return at(found, problem, 'quote a value that starts with *, as in "*.example.com"')
    return at(found, problem, "check the indentation, and quote a value that holds : # [ or {")
