import posixpath
import re
from contextlib import suppress
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from murmur.network.entries import Destination, RequestLine
from murmur.network.paths import normalize_path, path_matches
from murmur.network.policy import Policy

PLACE = Destination("a.test", 443, "https")
FRAGMENTS = [
    "/",
    "/",
    "/",
    "ok",
    "no",
    ".",
    "..",
    "%2e",
    "%2E",
    "%2f",
    "%5c",
    "%25",
    "2e",
    "2f",
    ";",
    "%20",
    "\\",
    "%6f",
]
paths = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map(lambda parts: "".join(["/", *parts]))
segments = st.lists(st.sampled_from(["a", "b", "ab"]), max_size=5)
patterns = st.lists(st.sampled_from(["a", "b", "*", "a*", "**"]), max_size=4)
methods = st.sampled_from(["GET", "POST", "DELETE"])
rules = st.tuples(methods, patterns).map(lambda rule: f"{rule[0]} https://a.test/{'/'.join(rule[1])}")


def as_servers_read(path):
    """By how often each decodes, whether it takes a backslash for a slash, and whether it drops parameters."""
    for decoded in (path, unquote(path), unquote(unquote(path))):
        for separated in (decoded, decoded.replace("\\", "/")):
            for text in (separated, re.sub(r";[^/]*", "", separated)):
                yield posixpath.normpath("/" + text.lstrip("/"))


@given(paths)
def test_no_server_reads_an_allowed_path_as_outside_its_rule(rest):
    verdict = Policy.parse(["https://a.test/ok/**"]).check(PLACE, RequestLine("GET", f"/ok{rest}"))
    if verdict.allowed:
        assert all(f"{each}/".startswith("/ok/") for each in as_servers_read(verdict.request.path))


@given(paths | st.text(max_size=12))
def test_a_path_is_normalised_once_and_for_all(path):
    normal = "/"
    with suppress(ValueError):
        normal = normalize_path(path)
    assert normalize_path(normal) == normal
    assert not re.search(r"//|/\.\.?(/|$)", normal)


@given(patterns, segments)
def test_a_pattern_matches_as_its_regular_expression_does(pattern, path):
    expression = "".join("(/[^/]+)*" if each == "**" else "/" + each.replace("*", "[^/]*") for each in pattern)
    expected = re.fullmatch(expression, "".join(f"/{each}" for each in path))
    assert path_matches("/" + "/".join(pattern), "/" + "/".join(path)) == bool(expected)


@given(st.lists(rules, max_size=4), methods, st.lists(methods, max_size=1), segments)
def test_a_policy_allows_just_what_one_of_its_rules_does_and_an_override_adds_nothing(allow, method, overrides, path):
    request = RequestLine(method, "/" + "/".join(path), tuple(overrides))
    allowed = Policy.parse(allow).check(PLACE, request).allowed
    assert allowed == any(Policy.parse([rule]).check(PLACE, request).allowed for rule in allow)
    for each in (method, *overrides) if allowed else ():
        assert Policy.parse(allow).check(PLACE, RequestLine(each, request.path)).allowed
