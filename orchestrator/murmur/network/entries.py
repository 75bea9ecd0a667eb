"""One entry of `capabilities.network.allow`: its syntax, and what it matches."""

import re
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Network, IPv6Network, ip_network
from urllib.parse import unquote_plus, urlsplit

from murmur.errors import MurError
from murmur.network.hosts import (
    as_address,
    is_loopback,
    is_same_host,
    is_this_machine,
    join_authority,
    normalize_host,
    parse_port,
    split_authority,
)
from murmur.network.paths import ANY_PATH, as_sent, parse_pattern, path_matches

DEFAULT_PORTS = {"http": 80, "https": 443}
SSH_PORT = 22
ENTRY_FORMS = (
    "write host, host:port, https://host, *.example.com, an address, a CIDR block, or GET https://host/path/**"
)
ANY_NAME = "*.*"  # the entry for the whole internet. As for any wildcard, a name must lead to a public address
ECHOING_METHODS = frozenset({"TRACE", "TRACK"})  # their answer repeats the request's headers

_METHODS = re.compile(r"([A-Za-z]+(?:\s*,\s*[A-Za-z]+)*)\s+(?=\S)")
_METHOD_PARAMETER = re.compile(r"\s*[_.]method(\[.*)?|\$?(http_?method|x-http-method(-override)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Destination:
    """Where a connection is to go. The host has been normalised by `normalize_host`."""

    host: str
    port: int | None  # None when only the name is known
    scheme: str | None = None  # http, https, tcp for any other protocol; None until the client has spoken

    def __str__(self) -> str:
        return join_authority(self.host, self.port)


UNKNOWN_DESTINATION = Destination("?", None)  # of a request that could not be read


@dataclass(frozen=True)
class RequestLine:
    """What a request asks for. `overrides` are the methods that its headers or its query name in place of its own."""

    method: str
    path: str  # without its query
    overrides: tuple[str, ...] = ()


@dataclass(frozen=True)
class RequestRule:
    """The requests that an entry allows, where it does not allow its whole host."""

    methods: frozenset[str]  # none means any
    path: str

    def matches(self, request: RequestLine) -> bool:
        """The request's path must be in its normal form."""
        methods = self.methods | ({"HEAD"} if "GET" in self.methods else set())
        return (not methods or methods >= {request.method, *request.overrides}) and path_matches(
            self.path, request.path
        )


@dataclass(frozen=True)
class PolicyEntry:
    """One parsed entry of an allow list: a name, a wildcard, an address or a CIDR block, with any port and scheme.

    Two spellings of one entry are equal.
    """

    text: str = field(compare=False)
    host: str = ""  # a normalised name or address; for a wildcard, its parent domain
    wildcard: bool = False
    block: IPv4Network | IPv6Network | None = None
    port: int | None = None
    scheme: str | None = None
    rule: RequestRule | None = None

    @property
    def opens_tls(self) -> bool:
        return self.rule is not None and self.scheme == "https"

    def matches(self, destination: Destination) -> bool:
        return self.matches_host(destination.host) and self._matches_service(destination.port, destination.scheme)

    def overlaps(self, other: "PolicyEntry") -> bool:
        """Whether some destination matches both."""
        if self.block and other.block:
            share_a_host = self.block.overlaps(other.block)
        else:
            pairs = ((self, other), (other, self))
            share_a_host = any(one.matches_host("*." * two.wildcard + two.host) for one, two in pairs)
        return share_a_host and self._matches_service(other.port, other.scheme)

    def _matches_service(self, port: int | None, scheme: str | None) -> bool:
        return (None in (self.port, port) or self.port == port) and (
            None in (self.scheme, scheme) or self.scheme == scheme
        )

    def matches_host(self, host: str) -> bool:
        if self.block:
            address = as_address(host)
            return address is not None and address in self.block
        if self.wildcard and self.host == "*":
            return "." in host and not as_address(host) and not is_this_machine(host)
        if self.wildcard:
            return host.endswith("." + self.host)
        return is_same_host(host, self.host)


def parse_entry(text: str) -> PolicyEntry:
    """Parses an allow-list entry. Raises ValueError with a phrase that follows the entry, such as "has a query"."""
    if text.strip() == ANY_NAME:
        return PolicyEntry(ANY_NAME, "*", wildcard=True)
    entry = parse_hosts(text)
    if entry.port is None and (entry.block.is_loopback if entry.block else is_loopback(entry.host)):
        raise ValueError("needs a port, or it would open every service on this machine")
    return entry


def require_entry(text: str, source: str) -> PolicyEntry:
    """Parses an entry that a flag or an argument gives, and that an error calls `source`. Raises MurError."""
    try:
        return parse_entry(text)
    except ValueError as error:
        raise MurError("E-CAP-001", f"{source} {text!r} {error}", ENTRY_FORMS) from None


def parse_hosts(text: str) -> PolicyEntry:
    """Parses an entry that is to grant nothing, and so may name this machine without a port."""
    methods, url = split_methods(text := text.strip())
    scheme, separator, rest = url.partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("", url)
    if separator and scheme not in DEFAULT_PORTS:
        raise ValueError("has a scheme other than http or https; for any other protocol, write host:port")
    authority, slash, path = rest.partition("/")
    for mark, part, where in (("?", "a query", rest), ("#", "a fragment", rest), ("@", "a user name", authority)):
        if mark in where:
            raise ValueError(f"has {part}, but an entry names only a host and a path")
    if path and not separator and not methods and as_address(authority) and path[0].isdigit():
        return _parse_block(text, authority, path)
    entry = _parse_host(text, authority, scheme)
    if not path and not methods:
        return entry
    if not separator:
        raise ValueError("has a path or a method, so it needs a scheme, as in GET https://example.com/docs/**")
    if methods & {*ECHOING_METHODS, "CONNECT"}:
        raise ValueError("names a method that the gate never passes on")
    return replace(entry, rule=RequestRule(methods, parse_pattern(slash + path) if slash else ANY_PATH))


def split_methods(text: str) -> tuple[frozenset[str], str]:
    """Splits `GET,POST https://…` into its methods, if it has any, and the rest."""
    if not (found := _METHODS.match(text := text.strip())):
        return frozenset(), text
    return frozenset(each.strip().upper() for each in found[1].split(",")), text[found.end() :]


def _parse_host(text: str, authority: str, scheme: str) -> PolicyEntry:
    host, port = split_authority(authority)
    wildcard = host.startswith("*.")
    if "*" in host.removeprefix("*."):
        raise ValueError("has a * that is not a whole first label, as in *.example.com")
    host = normalize_host(host.removeprefix("*."))
    if wildcard and as_address(host):
        raise ValueError("has a * before an address; write a block, such as 10.0.0.0/24")
    return PolicyEntry(text, host, wildcard, port=port or DEFAULT_PORTS.get(scheme), scheme=scheme or None)


def _parse_block(text: str, address: str, suffix: str) -> PolicyEntry:
    bits, separator, port = suffix.partition(":")
    try:
        block = ip_network(f"{address}/{bits}")
    except ValueError as error:
        raise ValueError(f"is not a CIDR block ({error})") from None
    return PolicyEntry(text, block=block, port=parse_port(port) if separator else None)


def parse_destination(url: str) -> Destination:
    """Where a client would connect for a URL, a `host:port`, or a host alone. Raises ValueError."""
    scheme, separator, rest = url.strip().partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("", scheme)
    host, port = split_authority(re.split(r"[/?#]", rest)[0].rpartition("@")[2])
    scheme = {"ws": "http", "wss": "https"}.get(scheme, scheme) or ("" if port else "https")
    port = port or (DEFAULT_PORTS | {"ssh": SSH_PORT, "git": 9418}).get(scheme)
    if port is None:
        raise ValueError("needs a port")
    return Destination(normalize_host(host), port, scheme if scheme in DEFAULT_PORTS else "tcp" if scheme else None)


def parse_request(text: str) -> tuple[Destination, RequestLine]:
    """What a client would ask for, given a URL that may follow a method. Raises ValueError."""
    methods, url = split_methods(text)
    if len(methods) > 1:
        raise ValueError("has more than one method")
    destination, parts = parse_destination(url), urlsplit(url if "://" in url else f"//{url}")
    return destination, RequestLine(
        min(methods, default="GET"), as_sent(parts.path or "/"), methods_in_query(parts.query)
    )


def methods_in_query(query: str) -> tuple[str, ...]:
    """Each method that a query asks a server to take in place of the request's own."""
    parameters = (map(unquote_plus, each.partition("=")) for each in re.split("[&;]", query))
    return tuple(value.strip().upper() for name, _, value in parameters if _METHOD_PARAMETER.fullmatch(name))
