"""Request rules, as a pure value."""

import pytest

from murmur.network.entries import RequestLine, parse_destination, parse_entry
from murmur.network.policy import Policy, Reason

API = parse_destination("https://api.test")


def check(rule, request):
    method, path = request.split()
    return Policy.parse([rule.replace("@", "https://api.test", 1)]).check(API, RequestLine(method, path))


@pytest.mark.parametrize(
    ("rule", "request_", "allowed"),
    [
        ("GET @/repos/acme/**", "GET /repos/acme/shop/pulls", True),
        ("GET @/repos/acme/**", "HEAD /repos/acme", True),
        ("GET @/repos/acme/**", "GET /repos/acmeish", False),
        ("GET @/repos/acme/**", "GET /Repos/acme", False),
        ("GET @/repos/acme/**", "POST /repos/acme/shop", False),
        ("GET @/repos/acme/**", "get /repos/acme/shop", False),
        ("get, Post @/a", "POST /a", True),
        ("@/a/*", "DELETE /a/b", True),
        ("@/a/*", "GET /a/b/", True),
        ("@/a/*", "GET /a/", False),
        ("@/a/*", "GET /a/b/c", False),
        ("@/a/*", "GET /a/b%2Fc", False),
        ("@/**/*.whl", "GET /a/b/c.whl", True),
        ("@/**/*.whl", "GET /secret;.whl", False),
        ("@/a/**/z", "GET /a/z/b/z", True),
        ("@/a[1]", "GET /a1", False),
        ("@/a%2A", "GET /ab", False),
        ("@/café", "GET /caf%c3%a9", True),
        ("GET @", "GET /anything/at/all", True),
        ("GET @/", "GET /anything", False),
        ("@/", "POST /anything", True),
        ("GET @/**", "GET /@acme%2fkit", True),
        ("GET @/@acme%2F*", "GET /@acme%2fkit", True),
        ("GET @/@acme%2F*", "GET /@other%2fkit", False),
        ("@/projects/acme%2Fshop/**", "GET /projects/acme%2Fshop/issues", True),
        ("@/projects/acme%2Fshop/**", "GET /projects/acme%2Fshop%2Fsub/issues", False),
        ("@/repos/acme/**", "GET /repos%2Facme/shop", False),
    ],
)
def test_a_rule_allows_its_methods_and_paths(rule, request_, allowed):
    assert check(rule, request_).allowed == allowed


@pytest.mark.parametrize(
    ("path", "sent"),
    [("//ok///a", "/ok/a"), ("/no/../ok/./a/", "/ok/a/"), ("/%6fk/%7e%2f", "/ok/~%2F"), ("/../../ok/a/%2E%2e", "/ok/")],
)
def test_what_is_sent_is_what_was_matched(path, sent):
    verdict = check("@/ok/**", f"GET {path}")
    assert (verdict.allowed, verdict.request.path) == (True, sent)


@pytest.mark.parametrize("rest", ["../no", "%2e%2e/no", ".%2E/no", "a//../../no"])
def test_a_dot_segment_is_resolved_before_the_match(rest):
    assert check("@/ok/**", f"GET /ok/{rest}").reason == Reason.REQUEST


@pytest.mark.parametrize(
    "rest",
    [
        *("..%2fno", "%2e%2e%2Fno", "..%5cno", "..\\no", "..;/no", "..%20/no", "%252e%252e/no", "a%252fb"),
        *("%c0%ae%c0%ae/no", "%ef%bc%8e%ef%bc%8e/no", "a%00", "a%", "a%u002e", "a#/b"),
    ],
)
def test_a_path_that_servers_read_in_different_ways_is_denied(rest):
    assert check("@/ok/**", f"GET /ok/{rest}").reason == Reason.AMBIGUOUS_PATH


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("GET api.test/a", "needs a scheme"),
        ("api.test/a", "needs a scheme"),
        ("https://api.test/a**", "whole segment"),
        ("https://api.test/a/../b", "dot segment"),
        ("https://api.test/a?b=1", "has a query"),
        ("https://api.test/%zz", "no request could have"),
        ("TRACE https://api.test/a", "never passes on"),
    ],
)
def test_a_bad_rule_says_what_is_wrong(entry, words):
    with pytest.raises(ValueError, match=words):
        parse_entry(entry)


def test_a_rule_for_an_address_does_not_open_it_to_another_name():
    policy = Policy.parse(["GET http://127.0.0.1:8000/public/**", "other.test"])
    verdict = policy.check(parse_destination("http://other.test:8000"))
    assert policy.check_address(verdict, "127.0.0.1").reason == Reason.LOCAL_ADDRESS
