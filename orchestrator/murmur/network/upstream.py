"""What opening a connection through the gate gives: the server's end of it, or an error."""

from collections.abc import Callable

from murmur.network.entries import Destination
from murmur.network.policy import Reason, Verdict
from murmur.network.proxies import Proxy
from murmur.network.streams import ByteStream


class DeniedError(Exception):
    """The policy refused a connection. The error's text is for the client."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        super().__init__(f"the network policy refused {verdict.destination}: {Reason(str(verdict.reason)).explanation}")


class UnreachableError(Exception):
    """The policy allows it, but the connection could not be made."""


class Upstream:
    """The gate's open connection to a server, which counts its bytes.

    With no verdict, the server is the sandbox's own, or a service of the host's.
    """

    def __init__(self, stream: ByteStream, destination: Destination, verdict: Verdict | None = None) -> None:
        self.destination = destination
        self.verdict = verdict
        self.plain_proxy: Proxy | None = None  # if set, requests must be in a proxy's form
        self.on_close: Callable[[], None] | None = None
        self.sent = 0
        self.received = 0
        self._stream = stream

    @property
    def at_eof(self) -> bool:
        return self._stream.at_eof

    async def read(self) -> bytes:
        data = await self._stream.read()
        self.received += len(data)
        return data

    async def write(self, data: bytes) -> None:
        self.sent += len(data)
        await self._stream.write(data)

    def write_eof(self) -> None:
        self._stream.write_eof()

    def close(self) -> None:
        self._stream.close()
        report, self.on_close = self.on_close, None
        if report:
            report()
