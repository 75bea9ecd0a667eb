"""A client's HTTP connections to one server. Nothing that the server answers is trusted."""

import asyncio
import io
import json
import os
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

import aiohttp

from murmur.errors import MurError
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.network.hosts import is_loopback
from murmur.sandbox.arguments import bad_argument, to_name
from murmur.sandbox.remote import wire
from murmur.text import shorten

RETRY_SECONDS = 30  # for which a request is sent again, while the server or a proxy before it is away
READ_TIMEOUT_SECONDS = wire.MAX_WAIT_SECONDS + 25
KEEP_ALIVE_SECONDS = 5  # less than the server's
MAX_ANSWER_BYTES = 16 << 20
_UNAVAILABLE = (502, 503, 504)

B = TypeVar("B", bound=wire.Body)
Query = Mapping[str, str | float]


class RefusedError(MurError):
    """A server has refused a request. `retry_after` is in seconds, if it said when to try again."""

    def __init__(self, failure: wire.Failure, status: int, retry_after: int | None) -> None:
        super().__init__(failure.code, failure.message, failure.hint)
        self.status, self.retry_after = status, retry_after


@dataclass(frozen=True)
class ServerAddress:
    """Where a server is, and the caller's token for it."""

    url: str
    token: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str, token: str | None) -> Self:
        """With no token, it takes the environment's. A MurError repeats neither, since a URL may hold a password."""
        try:
            parts = urlsplit(to_name(url, "url").strip())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or parts.query or parts.fragment or "@" in parts.netloc:
            hint = "write it as in https://mur.example.com, with no query, and pass the token by itself"
            raise bad_argument("url", "it is not the address of a server", hint)
        text = os.environ.get(TOKEN_VARIABLE, "").strip() if token is None else to_name(token, "token").strip()
        if not re.fullmatch("[!-~]*", text):
            raise bad_argument("token", "it holds a space or a character that is not ASCII")
        return cls(parts.geturl().rstrip("/").removesuffix(wire.ROOT), text or None)


class Answer(NamedTuple):
    body: bytes
    is_end: bool


class Connection:
    """Sends requests below `/sandboxes`. Each may be sent again, so it is, until the server has been away for long."""

    def __init__(self, address: ServerAddress, lifetime: float = RETRY_SECONDS) -> None:
        """`lifetime` is that of its sandbox: after so long an absence, there is no more to wait for."""
        self._lifetime = lifetime
        self.url = address.url
        self._proxy = _proxy_for(address.url)
        self._was_admitted = False
        self._failing_since: float | None = None  # the first failure since the last answer
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=READ_TIMEOUT_SECONDS),
            headers={"Authorization": f"Bearer {address.token}"} if address.token else None,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def ask(
        self,
        kind: type[B],
        method: str,
        path: str,
        body: wire.Body | bytes | None = None,
        query: Query | None = None,
        retry_seconds: float = RETRY_SECONDS,
    ) -> B:
        """Returns the answer as a `kind`. Raises MurError."""
        answer = await self.send(method, path, body, query, retry_seconds)
        try:
            return kind.model_validate(json.loads(answer.body), extra="ignore")
        except (ValueError, RecursionError):
            raise self.protocol_error(f"an answer that is no {kind.__name__}") from None

    async def send(
        self,
        method: str,
        path: str,
        body: wire.Body | bytes | None = None,
        query: Query | None = None,
        retry_seconds: float = RETRY_SECONDS,
    ) -> Answer:
        """Returns the answer's bytes. Raises RefusedError, or MurError if no server answers."""
        loop, pause, deadline = asyncio.get_running_loop(), 0.0, None
        kind = "application/json" if isinstance(body, wire.Body) else "application/octet-stream"
        data = body.encode(defaults=False) if isinstance(body, wire.Body) else body
        if data and len(data) > wire.MAX_JSON_BYTES:
            raise bad_argument("command", f"it is too long: {len(data):,} bytes", "pass the data as input")
        while True:
            failure: MurError
            try:
                answer = await self._send_once(method, path, data, kind, query)
                self._failing_since, self._was_admitted = None, True
                return answer
            except RefusedError as refusal:
                # A token that has worked may be refused for a moment, while the operator edits the tokens.
                if refusal.status not in _UNAVAILABLE and not (refusal.status == 401 and self._was_admitted):
                    raise
                failure = refusal
            except (aiohttp.ClientError, OSError) as error:
                reason = shorten(str(error), 200) or "it does not answer"
                failure = MurError("E-API-004", f"cannot reach {self.url}: {reason}", "check the url, and the server")
                if isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL):
                    raise failure from None
            self._failing_since = self._failing_since or loop.time()
            deadline = deadline or self._failing_since + min(retry_seconds, self._lifetime)  # not anew for each call
            if loop.time() + pause > deadline:
                raise failure
            await asyncio.sleep(pause)
            pause = min(2 * pause or 0.05, 2)

    def protocol_error(self, what: str) -> MurError:
        return MurError("E-API-004", f"{self.url} sent {what}", "check that it is a `mur serve --sandboxes`")

    async def _send_once(self, method: str, path: str, data: bytes | None, kind: str, query: Query | None) -> Answer:
        async with self._session.request(
            method,
            self.url + wire.ROOT + path,
            data=io.BytesIO(data) if data and len(data) >> 20 else data,  # aiohttp warns of large bytes
            params=query,
            headers=None if data is None else {"Content-Type": kind},
            allow_redirects=False,
            proxy=self._proxy,
        ) as response:
            body = bytearray()
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > MAX_ANSWER_BYTES:
                    raise self.protocol_error(f"an answer of over {MAX_ANSWER_BYTES >> 20} MiB")
        if response.status < 300:
            return Answer(bytes(body), wire.END_HEADER in response.headers)
        try:
            failure = wire.Refused.model_validate(json.loads(body)).error
        except (ValueError, RecursionError):
            failure = wire.Failure.of(self.protocol_error(f"the status {response.status}"))
        seconds = re.fullmatch("[0-9]{1,9}", response.headers.get("Retry-After", ""))
        raise RefusedError(failure, response.status, int(seconds[0]) if seconds else None)


def _proxy_for(url: str) -> str | None:
    """The proxy that the environment names. aiohttp would look for it at each request, and read ~/.netrc too."""
    parts = urlsplit(url)
    if is_loopback(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)
