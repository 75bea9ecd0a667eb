"""The gate's last step, for a destination whose requests it reads: the request rules, and then the handlers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import h11

from murmur.network.dialer import Dialer
from murmur.network.entries import Destination, RequestLine, methods_in_query
from murmur.network.policy import Verdict
from murmur.network.steps import RequestHandler

_METHOD_HEADERS = (b"x-http-method-override", b"x-http-method", b"x-method-override")
# Servers and their proxies may route by these, in place of the request's own host and path.
_ROUTING = re.compile(
    rb"forwarded|x-(forwarded-(host|server|prefix|uri|path)|host|http-host-override|(original|rewrite)-(url|uri|host))"
)
_KEEPING = (b"connection", b"keep-alive", b"upgrade")  # the headers that ask a server to keep a connection open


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
    if verdict.is_by_rule and _has_body(head):  # a server that left it unread would take it for the next request
        headers = [*(each for each in headers if each[0].lower() not in _KEEPING), (b"Connection", b"close")]
    sent = h11.Request(method=head.method, target=verdict.request.path + mark + query, headers=headers)
    return HandledRequest(sent, verdict, handlers, tuple(changed_by))


def _overrides(head: h11.Request, query: str) -> tuple[str, ...]:
    """Each method that a request asks a server to take in place of its own."""
    methods = [value.decode("latin-1") for name, value in head.headers if _plain(name) in _METHOD_HEADERS]
    return (*(each.strip().upper() for each in methods), *methods_in_query(query))


def _has_body(head: h11.Request) -> bool:
    given = dict(head.headers)
    return b"transfer-encoding" in given or int(given.get(b"content-length", 0)) > 0


def _plain(header: bytes) -> bytes:
    return header.lower().replace(b"_", b"-")  # CGI reads the two alike
