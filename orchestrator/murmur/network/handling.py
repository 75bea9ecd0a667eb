"""The gate's last step, for a destination whose requests it reads: the request rules, and then the handlers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote_plus

import h11

from murmur.network.dialer import Dialer
from murmur.network.entries import Destination, RequestLine
from murmur.network.policy import Verdict
from murmur.network.steps import RequestHandler

_METHOD_HEADERS = (b"x-http-method-override", b"x-http-method", b"x-method-override")
# Servers and their proxies may route by these, in place of the request's own host and path.
_ROUTING = re.compile(
    rb"forwarded|x-(forwarded-(host|server|prefix|uri|path)|host|http-host-override|(original|rewrite)-(url|uri|host))"
)
_METHOD_PARAMETER = re.compile(r"\s*[_.]method(\[.*)?|\$?(http_?method|x-http-method(-override)?)", re.IGNORECASE)


@dataclass(frozen=True)
class HandledRequest:
    """A request that is allowed, as it is to be sent."""

    head: h11.Request
    verdict: Verdict
    handlers: Sequence[RequestHandler]
    changed_by: tuple[str, ...]  # the names of handlers

    def masked(self, text: bytes) -> bytes:
        """A piece of the response's head, as the sandbox may see it."""
        for handler in self.handlers:
            text = handler.on_response(text)
        return text


async def handle_request(head: h11.Request, destination: Destination, dialer: Dialer) -> HandledRequest:
    """Checks a request, and rewrites it so that a server can find no other in it. Raises DeniedError."""
    path, mark, query = head.target.decode().partition("?")
    verdict = await dialer.approve(destination, RequestLine(head.method.decode(), path, _overrides(head, query)))
    assert verdict.request

    headers = [(name, value) for name, value in head.headers.raw_items() if not _ROUTING.fullmatch(_plain(name))]
    handlers, changed_by = dialer.handlers_for(destination), []
    for handler in handlers:
        if (changed := handler.on_request(headers)) != headers:
            headers = changed
            changed_by.append(handler.name)
    sent = h11.Request(method=head.method, target=verdict.request.path + mark + query, headers=headers)
    return HandledRequest(sent, verdict, handlers, tuple(changed_by))


def _overrides(head: h11.Request, query: str) -> tuple[str, ...]:
    """Each method that a request asks a server to take in place of its own."""
    methods = [value.decode("latin-1") for name, value in head.headers if _plain(name) in _METHOD_HEADERS]
    for parameter in re.split("[&;]", query):
        name, _, value = map(unquote_plus, parameter.partition("="))
        if _METHOD_PARAMETER.fullmatch(name):
            methods.append(value)
    return tuple(each.strip().upper() for each in methods)


def _plain(header: bytes) -> bytes:
    return header.lower().replace(b"_", b"-")  # CGI reads the two alike
