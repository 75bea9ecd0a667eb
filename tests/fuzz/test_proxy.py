"""HTTP and SOCKS, as the gate's proxy port takes them."""

import http.client
import io
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

import h11
from hypothesis import given
from hypothesis import strategies as st

from murmur.network.hosts import normalize_host
from murmur.network.requests import read_target
from tests.fuzz.gate import ANSWER, through_the_gate
from tests.fuzz.strategies import damaged, names, pieces, ports


@dataclass
class Request:
    """A POST, which `bytes` renders as a client would send it to a proxy."""

    host: str
    port: int
    path: str
    body: bytes
    chunked: bool

    def __bytes__(self):
        head = f"POST http://{self.host}:{self.port}{self.path} HTTP/1.1\r\nHost: {self.host}\r\n"
        head += "Proxy-Authorization: x\r\n"
        if not self.chunked:
            return f"{head}Content-Length: {len(self.body)}\r\n\r\n".encode() + self.body
        chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in self.body)
        return f"{head}Transfer-Encoding: chunked\r\n\r\n".encode() + chunks + b"0\r\n\r\n"


hosts = st.sampled_from(["a.test", "A.TEST.", "b.test"])
paths = st.text("a/?#@:%", max_size=6).map("/{}".format)
requests = st.builds(Request, hosts, st.sampled_from([80, 8080]), paths, st.binary(max_size=6), st.booleans())
conversations = st.lists(requests, min_size=1, max_size=3)
TUNNEL = b"CONNECT a.test:80 HTTP/1.1\r\nHost: a.test\r\n\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
WORDS = [b"\r\n", b"\n", b" ", b"@", b"b.test", b"\r\nHost: b.test", b"\r\nContent-Length: 3", b"\r\nUpgrade: h2c"]


def as_sent(conversation):
    return b"".join(map(bytes, conversation))


@given(conversations, st.data())
def test_requests_arrive_whole_and_in_order_up_to_the_first_that_is_denied(conversation, data):
    result = through_the_gate(data.draw(pieces(as_sent(conversation))))
    allowed = conversation[: [*(each.host for each in conversation), "b.test"].index("b.test")]
    arrived = [(where, request.target.decode(), body) for where, request, body in result.requests]
    assert arrived == [(("a.test", each.port), each.path, each.body) for each in allowed]
    assert all(b"Proxy-" not in origin.received for _, origin in result.origins)
    rest = result.answer.removeprefix(ANSWER * len(allowed))
    assert rest[:12] == (b"" if allowed == conversation else b"HTTP/1.1 403")


@given(damaged(conversations.map(as_sent) | st.just(TUNNEL), WORDS), st.data())
def test_no_damage_gets_a_request_for_another_host_through_however_it_is_cut(stream, data):
    whole, cut = through_the_gate([stream]), through_the_gate(data.draw(pieces(stream)))
    assert cut.outcome == whole.outcome
    for (host, _), origin in whole.origins:
        assert host == "a.test"
        for request, _ in origin.requests:  # as the standard library's server would read it
            lines = b"".join(b"%s: %s\r\n" % header for header in request.headers)
            (named,) = http.client.parse_headers(io.BytesIO(lines + b"\r\n")).get_all("host")
            assert normalize_host(urlsplit(f"//{named}").hostname) == "a.test"


@given(st.lists(st.sampled_from([*"@:/?#\\[].%0", "a.test", "b.test", "::1", "80"]), max_size=7).map("".join))
def test_a_target_leads_where_urllib_says_or_is_refused(rest):
    try:
        target = read_target(h11.Request(method="GET", target=f"http://{rest}", headers=[], http_version="1.0"))
        url = urlsplit(f"http://{rest}")
        theirs = url.hostname, url.port
    except ValueError:
        return
    assert (target.destination.host, target.destination.port) == (normalize_host(theirs[0]), theirs[1] or 80)


def socks(host, port):
    if isinstance(host, str):
        address = bytes([3, len(host)]) + host.encode()
    else:
        address = bytes([1 if host.version == 4 else 4]) + host.packed
    return b"\5\2\2\0" + b"\5\1\0" + address + port.to_bytes(2)


socks_hosts = st.just("a.test") | names | st.sampled_from(["192.0.2.7", "198.51.100.7", "2001:db8::7"]).map(ip_address)


@given(socks_hosts, ports.filter(lambda port: port not in (80, 443)), st.binary(max_size=9), st.data())
def test_socks_dials_what_was_asked_for_and_loses_no_early_byte(host, port, early, data):
    result = through_the_gate(data.draw(pieces(socks(host, port) + b"\0" + early)))
    if str(host) in ("a.test", "192.0.2.7", "2001:db8::7"):
        assert [(where, origin.received) for where, origin in result.origins] == [((str(host), port), b"\0" + early)]
    else:
        assert (result.origins, result.denied) == ([], [(str(host), port, "not_listed")])
    assert result.answer[:12] == b"\5\0" + bytes([5, 2 if result.denied else 0, 0, 1]) + bytes(6)


@given(damaged(st.builds(socks, socks_hosts, ports), [b"\0", b"\xff", b"."]), st.data())
def test_a_damaged_socks_request_dials_only_what_is_listed_however_it_is_cut(stream, data):
    whole, cut = through_the_gate([stream]), through_the_gate(data.draw(pieces(stream)))
    assert cut.outcome == whole.outcome
    assert all(host == "a.test" or host.startswith(("192.0.2.", "2001:db8:")) for (host, _), _ in whole.origins)
