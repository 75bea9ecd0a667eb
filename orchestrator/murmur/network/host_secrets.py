"""A secret that stays on the host. A sandbox has a placeholder, which the gate swaps in requests to chosen hosts."""

import base64
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote

from murmur.network.entries import Destination, PolicyEntry
from murmur.network.hosts import Address, is_loopback
from murmur.network.steps import Headers
from murmur.secrets import SHORTEST_DECLARED, TOKEN_PREFIX, written_credentials

RANDOM_CHARACTERS = 32  # at least

_BASE64 = re.compile(rb"[A-Za-z0-9+/]{8,}={0,2}")
# No server takes a credential from these, and many repeat them in a body or keep them in a log.
_NEVER_SWAPPED = re.compile(rb"host|user-agent|referer|origin|range|(accept|content|if|access-control)(-.*)?")


class HostSecret:
    """The request handler for one entry of `sandbox.secrets` that has `hosts`."""

    def __init__(self, name: str, value: str, hosts: Sequence[PolicyEntry], pins: Mapping[str, Address]) -> None:
        self.name = name
        self.hosts = hosts
        self._pins = pins
        self.placeholder = value  # what the sandbox's variable holds
        self._real: dict[bytes, bytes] = {}
        # An index's URL keeps all but its password, which a client then sends as Basic.
        in_urls = {each: unquote(each) for each in written_credentials(value)}
        for written, real in (in_urls or {value: value}).items():
            stand_in = _random_text(real).replace(":", "") if in_urls else self._new_placeholder(real)
            self.placeholder = self.placeholder.replace(f"{written}@", f"{stand_in}@") if in_urls else stand_in
            self._real[stand_in.encode()] = real.encode()
        self._masks = {
            form: stand_in
            for stand_in, real in self._real.items()
            for form in (real, real.lower(), quote(real, safe="").encode())
            if len(form) >= SHORTEST_DECLARED
        }

    def handles(self, destination: Destination) -> bool:
        return is_private(destination, self._pins) and any(each.matches(destination) for each in self.hosts)

    def on_request(self, headers: Headers) -> Headers:
        return [
            (name, value if _NEVER_SWAPPED.fullmatch(name.lower()) else _swapped(value, self._real))
            for name, value in headers
        ]

    def on_response(self, text: bytes) -> bytes:
        return _swapped(text, self._masks)

    def _new_placeholder(self, real: str) -> str:
        """A value in base64 gets a placeholder in base64, since npm decodes its `_password` before it sends it."""
        decoded = next(_decoded(real.encode()), b"")
        if not re.fullmatch(rb"[ -~]{%d,}" % SHORTEST_DECLARED, decoded):
            return _random_text(real)
        inner = _random_text(decoded.decode()).encode()
        self._real[inner] = decoded
        return base64.b64encode(inner).decode()


def is_private(destination: Destination, pins: Mapping[str, Address]) -> bool:
    """Whether nobody else can read a request to a destination: it goes over TLS, or stays on this machine."""
    return destination.scheme == "https" or is_loopback(str(pins.get(destination.host, destination.host)))


def _random_text(real: str) -> str:
    """Text with what clients check in a token: its issuer's prefix, its length, and the colon of `user:password`."""
    prefix = found[0] if (found := re.match(TOKEN_PREFIX, real)) else ""
    size = max(len(real) - len(prefix), RANDOM_CHARACTERS)
    random = secrets.token_hex(size)[:size]
    return prefix + (f"{random[: size // 2]}:{random[size // 2 + 1 :]}" if ":" in real else random)


def _swapped(text: bytes, replacements: Mapping[bytes, bytes]) -> bytes:
    """Replaces in the text, and also inside any base64 that it holds, as Basic authentication does."""

    def plainly(text: bytes) -> bytes:
        for old in sorted(replacements, key=len, reverse=True):
            text = text.replace(old, replacements[old])
        return text

    def inside(run: re.Match[bytes]) -> bytes:
        changed = (new for old in _decoded(run[0]) if (new := plainly(old)) != old)
        return next(map(base64.b64encode, changed), run[0])

    return _BASE64.sub(inside, plainly(text))


def _decoded(text: bytes) -> Iterator[bytes]:
    with suppress(ValueError):
        yield base64.b64decode(text, validate=True)
