"""How a provider is reached over HTTP, by a driver or by the model gateway: its URLs, and the limits on a response."""

import re
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import httpx

from murmur.drivers.api import StreamError

MAX_STREAM_BYTES = 256 << 20  # a reply of 128,000 tokens, one to an event, is about 40 MB
TIMEOUT = httpx.Timeout(600, connect=15)  # between bytes: a model may think for minutes in silence
STALL_SECONDS = 3600  # between events, since keep-alives could go on for ever


class CappedStream(httpx.AsyncByteStream):
    """Limits the size of a response. It counts below the event parser, which would buffer a line of any length."""

    def __init__(self, stream: object) -> None:
        assert isinstance(stream, httpx.AsyncByteStream)
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            size += len(piece)
            if size > MAX_STREAM_BYTES:
                raise StreamError(f"it is over {MAX_STREAM_BYTES >> 20} MiB", transient=False)
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
        # httpx's stream points back at its response. That cycle would keep each turn's request until a full collection.
        self._stream = httpx.ByteStream(b"")


def route_url(endpoint: httpx.URL, route: str, version: str) -> httpx.URL:
    """The URL of a route. The endpoint may be a bare host, a base URL with a version, or a route's whole URL."""
    path = urlsplit(str(endpoint)).path.rstrip("/")  # httpx's own `path` undoes escapes
    base = re.sub("/(messages|chat/completions|responses)$", "", path)
    is_complete = base != path or re.search(r"/v\d[^/]*(/|$)|/deployments/", base)
    return endpoint.copy_with(path=base + ("" if is_complete else version) + route)


def describe_failure(error: Exception) -> str:
    is_timeout = isinstance(error, httpx.TimeoutException | TimeoutError)
    return "timed out" if is_timeout else str(error) or "the connection was lost"
