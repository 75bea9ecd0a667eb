"""One entry of `capabilities.network.allow`: its syntax, and what it matches."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from murmur.network.hosts import (
    LOCALHOST,
    LOCALHOST_ADDRESSES,
    as_address,
    is_loopback,
    join_authority,
    normalize_host,
    parse_port,
    split_authority,
)

DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Destination:
    """Where a connection is to go. The host has been normalised by `fold_host`."""

    host: str
    port: int | None  # None when only the name is known
    scheme: str | None = None  # http, https, tcp for any other protocol; None until the client has spoken

    def __str__(self) -> str:
        return join_authority(self.host, self.port)


@dataclass(frozen=True)
class PolicyEntry:
    """One parsed entry of an allow list: a name, a wildcard, an address or a CIDR block, with any port and scheme."""

    text: str
    host: str = ""  # a normalised name or address; for a wildcard, its parent domain
    wildcard: bool = False
    block: IPv4Network | IPv6Network | None = None
    port: int | None = None
    scheme: str | None = None

    def matches(self, destination: Destination) -> bool:
        return (
            self.matches_host(destination.host)
            and (None in (self.port, destination.port) or self.port == destination.port)
            and (None in (self.scheme, destination.scheme) or self.scheme == destination.scheme)
        )

    def matches_host(self, host: str) -> bool:
        if self.block:
            address = as_address(host)
            return address is not None and address in self.block
        if self.wildcard:
            return host.endswith("." + self.host)
        return host == self.host or any({host, self.host} == {LOCALHOST, each} for each in LOCALHOST_ADDRESSES)


def parse_entry(text: str) -> PolicyEntry:
    """Parses an allow-list entry. Raises ValueError with a phrase that follows the entry, such as "has a path"."""
    scheme, separator, rest = text.strip().rpartition("://")
    scheme = scheme.lower()
    if separator and scheme not in DEFAULT_PORTS:
        raise ValueError("has a scheme other than http or https; for any other protocol, write host:port")
    for mark, part in (("?", "a query"), ("#", "a fragment"), ("@", "a user name")):
        if mark in rest:
            raise ValueError(f"has {part}, but an entry names only a host")
    authority, _, path = rest.partition("/")
    if path and not separator and as_address(authority) and path[0].isdigit():
        return _parse_block(text, authority, path)
    if path:
        raise ValueError("has a path, but an entry allows a whole host")

    host, port = split_authority(authority)
    wildcard = host.startswith("*.")
    if "*" in host.removeprefix("*."):
        raise ValueError("has a * that is not a whole first label, as in *.example.com")
    host = normalize_host(host.removeprefix("*."))
    if wildcard and as_address(host):
        raise ValueError("has a * before an address; write a block, such as 10.0.0.0/24")
    port = port or DEFAULT_PORTS.get(scheme)
    if port is None and is_loopback(host):
        raise ValueError("needs a port, or it would open every service on this machine")
    return PolicyEntry(text, host, wildcard, port=port, scheme=scheme or None)


def _parse_block(text: str, address: str, suffix: str) -> PolicyEntry:
    bits, separator, port = suffix.partition(":")
    try:
        block = ip_network(f"{address}/{bits}")
    except ValueError as error:
        raise ValueError(f"is not a CIDR block ({error})") from None
    if block.is_loopback and not separator:
        raise ValueError("needs a port, or it would open every service on this machine")
    return PolicyEntry(text, block=block, port=parse_port(port) if separator else None)


def parse_destination(url: str) -> Destination:
    """Where a client would connect for a URL, a `host:port`, or a host alone. Raises ValueError."""
    scheme, separator, rest = url.strip().partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("", scheme)
    host, port = split_authority(re.split(r"[/?#]", rest)[0].rpartition("@")[2])
    scheme = {"ws": "http", "wss": "https"}.get(scheme, scheme) or ("" if port else "https")
    port = port or (DEFAULT_PORTS | {"ssh": 22, "git": 9418}).get(scheme)
    if port is None:
        raise ValueError("needs a port")
    return Destination(normalize_host(host), port, scheme if scheme in DEFAULT_PORTS else "tcp" if scheme else None)
