"""Where an HTTP request is going, and the form in which it is sent on. No I/O."""

import re
from dataclasses import dataclass

import h11

from murmur.network.entries import DEFAULT_PORTS, Destination
from murmur.network.hosts import normalize_host, split_authority
from murmur.network.proxies import Proxy

_ABSOLUTE = re.compile(r"(https?|wss?)://(?:[^/?#@]*@)?([^/?#]*)(.*)", re.IGNORECASE)
_PROXY_HEADERS = (b"proxy-connection", b"proxy-authorization")
_CARRIES_REQUESTS = re.compile(rb"h2|http|tls", re.IGNORECASE)  # after such an upgrade, further ones would pass unseen


@dataclass(frozen=True)
class Target:
    """Where an HTTP request is going, by its request line and its Host header."""

    destination: Destination | None  # None unless the request line names one
    authority: str
    path: str
    names: frozenset[str]  # every host that the request names; a server may go by any of them


def read_target(request: h11.Request) -> Target:
    """Parses a request's target and Host header. Raises ValueError if either is malformed."""
    line, destination = request.target.decode("ascii"), None
    headers = [value.decode("ascii") for name, value in request.headers if name == b"host"]
    authority, path = "".join(headers), line
    if request.method == b"CONNECT":
        host, port = split_authority(line)
        destination = Destination(normalize_host(host), port or DEFAULT_PORTS["https"])
    elif absolute := _ABSOLUTE.fullmatch(line):
        scheme = absolute[1].lower().replace("ws", "http")
        authority, path = absolute[2], absolute[3] if absolute[3].startswith("/") else "/" + absolute[3]
        host, port = split_authority(authority)
        destination = Destination(normalize_host(host), port or DEFAULT_PORTS[scheme], scheme)
    elif not line.startswith("/") and line != "*":
        raise ValueError("not a request target")
    names = {normalize_host(split_authority(header)[0]) for header in headers}
    return Target(destination, authority, path, frozenset(names | ({destination.host} if destination else set())))


def forwarded(request: h11.Request, target: Target, destination: Destination) -> h11.Request:
    """The request as it is sent to the server, without the headers that could evade the policy."""
    given = dict(request.headers)
    dropped = list(_PROXY_HEADERS)
    if b"transfer-encoding" in given:  # with both, the server might find a second request in the body
        dropped.append(b"content-length")
    if any(name == b"upgrade" and _CARRIES_REQUESTS.search(value) for name, value in request.headers):
        dropped += [b"upgrade", b"http2-settings", b"connection"]
    headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
    if b"host" not in given:
        headers.insert(0, (b"Host", (target.authority or str(destination)).encode()))
    return h11.Request(method=request.method, target=target.path, headers=headers)


def through_proxy(head: h11.Request, destination: Destination, proxy: Proxy) -> h11.Request:
    """A forwarded request, in the form that the host's proxy takes."""
    line = f"http://{destination}".encode() + head.target.removeprefix(b"*")
    return h11.Request(method=head.method, target=line, headers=[*head.headers.raw_items(), *proxy.headers])
