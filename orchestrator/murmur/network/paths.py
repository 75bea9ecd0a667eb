"""A request's path: its one normal form, and the patterns that match it. No I/O."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

ANY_PATH = "/**"

_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_MALFORMED = re.compile(r"[^!-~]|[\\#?]|%(?![0-9A-Fa-f]{2})")
# What is left for a server that decodes twice, and the bytes at which one may cut the path short.
_AMBIGUOUS = re.compile(r"%(2[ef5]|5c)|[\x00-\x1f\x7f]", re.IGNORECASE)
_SEPARATOR = re.compile(r"[/\\]")


def normalize_path(path: str) -> str:
    """The form in which a path is both matched and sent on.

    It has no needless escapes, no doubled slashes and no dot segments. Raises ValueError for a path in which a server
    could still find a dot segment.
    """
    if not path.startswith("/") or _MALFORMED.search(path):
        raise ValueError("is not a valid path")
    given = _ESCAPE.sub(_plainest, path).split("/")
    segments: list[str] = []
    for segment in given:
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            _require_unambiguous(segment)
            segments.append(segment)
    return "/" + "/".join([*segments, *([""] if given[-1] in ("", ".", "..") else [])])


def as_sent(path: str) -> str:
    """A path that a person wrote, with the escapes that a client would add."""
    return quote(path, safe=string.punctuation)


def parse_pattern(text: str) -> str:
    """Normalises the path of a request rule. Raises ValueError with a phrase that follows the rule."""
    segments = text.split("/")
    if any("**" in each and each != "**" for each in segments):
        raise ValueError("has a ** that is not a whole segment, as in /docs/**")
    if {".", ".."} & {*map(unquote, segments)} or re.search(r"\s", text):
        raise ValueError("has a space or a dot segment in its path")
    try:
        return normalize_path(as_sent(text))
    except ValueError:
        raise ValueError("has a path that no request could have") from None


def path_matches(pattern: str, path: str) -> bool:
    """Whether a normal path matches a pattern, in every way that a server may read the two."""
    return all(_segments_match(read(pattern), read(path)) for read in _READINGS)


def _plainest(escape: re.Match[str]) -> str:
    character = unquote(escape[0])
    return character if _UNRESERVED.fullmatch(character) else escape[0].upper()


def _require_unambiguous(segment: str) -> None:
    decoded = unicodedata.normalize("NFKC", unquote(segment, errors="strict"))
    has_dots = any(re.fullmatch(r"\s*\.[.\s]*", part.partition(";")[0]) for part in _SEPARATOR.split(decoded))
    if has_dots or _AMBIGUOUS.search(decoded):
        raise ValueError("is a path that servers read in different ways")


def _decoded(segment: str) -> str:
    return unquote(segment.replace("%2A", "%252A"))  # an encoded star is no wildcard


def _as_written(path: str) -> list[str]:
    return [_decoded(each) for each in path.split("/") if each]


def _with_slashes_decoded(path: str) -> list[str]:
    return [each for each in _SEPARATOR.split(_decoded(path)) if each]


def _without_parameters(path: str) -> list[str]:
    """As Java's servers read it, for which `/a;v=1/b` is `/a/b`."""
    return _as_written(re.sub(r";[^/]*", "", path))


_READINGS: tuple[Callable[[str], list[str]], ...] = (_as_written, _with_slashes_decoded, _without_parameters)


def _segments_match(pattern: Sequence[str], path: Sequence[str]) -> bool:
    reached = {0}  # how many of the path's segments the pattern so far can cover
    for wanted in pattern:
        if wanted == "**":
            reached = set(range(min(reached), len(path) + 1))
        else:
            glob = re.sub(r"[?\[]", r"[\g<0>]", wanted)
            reached = {count + 1 for count in reached if count < len(path) and fnmatchcase(path[count], glob)}
        if not reached:
            return False
    return len(path) in reached
