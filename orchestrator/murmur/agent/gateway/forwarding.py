"""Passes a request on to its provider with the real key, and the response back without it."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from urllib.parse import quote

import httpx

from murmur.drivers.transport import STALL_SECONDS, TIMEOUT, CappedStream, route_url
from murmur.manifest.providers import Provider
from murmur.network.web import web_client
from murmur.secrets import MASK, SHORTEST

# Only these go on. Some providers' proxies have headers that choose another route, or another server for the key.
_REQUEST_HEADERS = (
    "accept", "anthropic-*", "http-referer", "idempotency-key", "openai-beta", "originator", "session?id", "thread-id",
    "user-agent", "x-app", "x-claude-code-*", "x-client-request-id", "x-codex-*", "x-openai-*", "x-stainless-*",
    "x-title",
)  # fmt: skip
_OF_ONE_CONNECTION = (
    "alt-svc", "connection", "content-encoding", "content-length", "keep-alive", "set-cookie", "trailer",
    "transfer-encoding", "upgrade",
)  # fmt: skip
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class ProviderResponse:
    """A provider's response, with the key masked wherever it repeats that. Reading raises what httpx does."""

    def __init__(self, response: httpx.Response, key_forms: list[bytes], stall: asyncio.Timeout) -> None:
        self._response = response
        self._key_forms = key_forms
        self._stall = stall
        self.status = response.status_code
        self.is_stream = response.is_success and "text/event-stream" in response.headers.get("content-type", "")
        self.headers = [
            (name.decode(errors="replace"), self._mask(value).decode(errors="replace"))
            for name, value in response.headers.raw
            if name.decode(errors="replace").lower() not in _OF_ONE_CONNECTION
        ]

    async def read(self) -> bytes:
        return self._mask(b"".join([piece async for piece in self._response.aiter_bytes()]))

    async def events(self) -> AsyncGenerator[tuple[bytes, str]]:
        """Yields each server-sent event as soon as it is whole: its exact bytes, and its data."""
        held = bytearray()
        async for piece in self._response.aiter_bytes():
            searched = max(len(held) - 3, 0)
            held += piece
            while end := _EVENT_END.search(held, searched):
                event, searched = self._mask(bytes(held[: end.end()])), 0
                del held[: end.end()]
                if (data := _event_data(event)) and not event.startswith(b"event: ping"):
                    self._stall.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
                yield event, data
        if rest := self._mask(bytes(held)):
            yield rest, _event_data(rest)

    def _mask(self, data: bytes) -> bytes:
        for form in self._key_forms:
            data = data.replace(form, MASK.encode())
        return data


class ProviderClient:
    """The host's connections to one provider. It never tries again, since the agent decides that."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._endpoint = httpx.URL(provider.endpoint)
        self.server = self._endpoint.netloc.decode()
        key = provider.api_key or ""
        headers = {"authorization": f"Bearer {key}"} if provider.is_bearer else {"x-api-key": key}
        escaped = json.dumps(key)[1:-1]
        forms = {key, escaped, escaped.replace("/", r"\/"), quote(key, safe="")} if len(key) >= SHORTEST else set()
        self._key_forms = [form.encode() for form in forms]
        self._client = web_client(
            httpx.AsyncClient,
            self._endpoint,
            headers=(headers if key else {}) | {"accept-encoding": "identity"},  # a compressor would hold events back
            timeout=TIMEOUT,
            limits=httpx.Limits(max_connections=None),
        )

    @asynccontextmanager
    async def send(
        self, route: str, query: Mapping[str, str], headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[ProviderResponse]:
        """Sends a POST, or with no `body` a GET. Leaving the block cancels it. Raises TimeoutError if it stalls."""
        url = route_url(self._endpoint, route, self._provider.version)
        url = url.copy_with(params={**query, **url.params}) if query else url
        passed = [
            (name.encode(), value.encode(errors="replace"))
            for name, value in headers.items()
            if any(fnmatchcase(name.lower(), pattern) for pattern in _REQUEST_HEADERS)
        ]
        passed += [] if body is None else [(b"content-type", b"application/json")]
        async with (
            asyncio.timeout(STALL_SECONDS) as stall,
            self._client.stream("GET" if body is None else "POST", url, content=body, headers=passed) as response,
        ):
            response.stream = CappedStream(response.stream)
            yield ProviderResponse(response, self._key_forms, stall)

    async def aclose(self) -> None:
        await self._client.aclose()


def _event_data(event: bytes) -> str:
    lines = [line[5:].removeprefix(b" ") for line in event.splitlines() if line.startswith(b"data:")]
    return b"\n".join(lines).decode(errors="replace")
