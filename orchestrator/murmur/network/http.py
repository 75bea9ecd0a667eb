"""HTTP/1 through the gate. Each request gets its own verdict, also on a connection that is kept alive."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from murmur.network.dialer import Dialer
from murmur.network.entries import UNKNOWN_DESTINATION, Destination
from murmur.network.handling import handle_request
from murmur.network.hosts import is_this_machine
from murmur.network.policy import Reason
from murmur.network.requests import Target, forwarded, read_target, through_proxy
from murmur.network.streams import ByteStream, Lookahead, splice
from murmur.network.upstream import DeniedError, UnreachableError, Upstream

MAX_HEAD_BYTES = 128 << 10  # above what servers take
BYPASS_BYTES = 1 << 20  # a longer body goes round the parser

Mask = Callable[[bytes], bytes]

_HEAD_TOO_LARGE = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
_WITHOUT_BODY = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
_FAILURES = {DeniedError: HTTPStatus.FORBIDDEN, UnreachableError: HTTPStatus.BAD_GATEWAY}


class _Peer:
    """One side of an HTTP connection: a stream, and h11's state for it."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD_BYTES)
        self.has_bypassed = False  # whether a response's whole body has gone round h11, which still waits for it

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.read())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.write(data)

    @property
    def has_surplus(self) -> bool:
        """Whether it has sent more than its message."""
        return not self.has_bypassed and bool(self.http.trailing_data[0])

    @property
    def is_reusable(self) -> bool:
        """Once either side has asked to close, h11 calls the client's state MUST_CLOSE in place of DONE."""
        states = self.http.states
        return states[h11.CLIENT] is h11.DONE and (self.has_bypassed or states[h11.SERVER] is h11.DONE)


class HttpExchange:
    """Serves one client's HTTP requests: as a proxy or, given `fixed`, by forwarding all to that one destination."""

    def __init__(
        self, client: Lookahead, dialer: Dialer, fixed: Destination | None = None, upstream: Upstream | None = None
    ) -> None:
        self._stream = client
        self._client = _Peer(client, h11.SERVER)
        self._dialer = dialer
        self._fixed = fixed
        self._upstream = upstream
        self._reused = False
        self._is_local = False  # whether the request being served is for the client's own machine
        self._status: int | None = None  # of the response to it

    async def serve(self) -> Upstream | None:
        """Serves requests until the client is done.

        If it was granted a CONNECT tunnel, returns the upstream for that.
        """
        try:
            while isinstance(request := await self._client.receive(), h11.Request):
                if request.method == b"CONNECT":
                    return await self._open_tunnel(request)
                if not await self._forward(request):
                    break
                if self._client.has_bypassed:
                    self._stream.unread(self._client.http.trailing_data[0])
                    self._client = _Peer(self._stream, h11.SERVER)
                else:
                    self._client.http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            denial = self._dialer.deny(self._fixed or UNKNOWN_DESTINATION, Reason.MALFORMED)
            if error.error_status_hint == _HEAD_TOO_LARGE:
                await self._refuse(_HEAD_TOO_LARGE, f"the request's headers are over {MAX_HEAD_BYTES >> 10} KiB")
            else:
                await self._refuse(HTTPStatus.BAD_REQUEST, denial)
        except (DeniedError, UnreachableError) as refusal:
            if self._is_local:  # any answer would pass for that of a server on the port
                raise ConnectionResetError from None
            await self._refuse(_FAILURES[type(refusal)], refusal)
        finally:
            self._close_upstream()
        return None

    def _read_target(self, request: h11.Request) -> tuple[Target, Destination]:
        self._is_local = False
        with suppress(ValueError):
            target = read_target(request)
            if destination := self._fixed or target.destination:
                self._is_local = is_this_machine(destination.host)
                return target, destination
        raise self._dialer.deny(self._fixed or UNKNOWN_DESTINATION, Reason.MALFORMED)

    async def _open_tunnel(self, request: h11.Request) -> Upstream:
        if self._fixed:  # an allowed host must not serve as a proxy to others
            raise self._dialer.deny(self._fixed, Reason.MALFORMED)
        self._close_upstream()
        upstream = self._upstream = await self._dialer.open(self._read_target(request)[1])
        await self._stream.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self._stream.unread(self._client.http.trailing_data[0])
        self._upstream = None
        return upstream

    async def _forward(self, request: h11.Request) -> bool:
        """Forwards one request and its response. Returns whether the client may send another."""
        target, destination = self._read_target(request)
        upstream, dialer = await self._connect(destination), self._dialer
        head = forwarded(request, target, destination)
        is_opened = self._fixed is not None and self._fixed.scheme == "https"
        if reads_requests := is_opened or bool(upstream.verdict and dialer.reads_requests(destination)):
            self._is_local, upstream.on_close = False, None  # a server is there, and each request is recorded
        for name in sorted({*target.names, destination.host}) if upstream.verdict else ():
            dialer.require_name(destination, name)
        if not reads_requests:
            return await self._exchange(upstream, head, lambda text: text)

        handled = await handle_request(head, destination, dialer)
        upstream = await self._connect(destination)  # while the user was asked, the server may have left
        upstream.on_close = None
        with dialer.recording(handled.verdict, upstream) as fields:
            try:
                return await self._exchange(upstream, handled.head, handled.masked)
            finally:
                fields.update(status=self._status, secrets=handled.changed_by or None)

    async def _connect(self, destination: Destination) -> Upstream:
        """The connection that is open to a destination, or else a new one."""
        if self._upstream and (self._upstream.destination != destination or await self._is_spent(self._upstream)):
            self._close_upstream()
        self._upstream = self._upstream or await self._dialer.open(destination)
        return self._upstream

    async def _is_spent(self, upstream: Upstream) -> bool:
        """Whether a server has ended an idle connection. Under TLS, only a read shows that."""
        if not self._reused:
            return upstream.at_eof
        try:
            async with asyncio.timeout(0):
                await upstream.read()
        except OSError as error:
            return not isinstance(error, TimeoutError)
        return True

    async def _exchange(self, upstream: Upstream, head: h11.Request, mask: Mask) -> bool:
        destination, self._status = upstream.destination, None
        if upstream.verdict and destination.scheme == "https" and not upstream.is_encrypted:
            await self._dialer.encrypt(upstream)
        if upstream.plain_proxy:
            head = through_proxy(head, destination, upstream.plain_proxy)
        server = _Peer(upstream, h11.CLIENT)
        try:
            async with asyncio.TaskGroup() as both:
                sending = both.create_task(self._send_request(server, head))
                await self._return_response(server, head, destination, mask)
                sending.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

        if server.http.their_state is h11.SWITCHED_PROTOCOL:
            self._stream.unread(self._client.http.trailing_data[0])
            await self._stream.write(server.http.trailing_data[0])
            await splice(self._stream, upstream)
            return False
        self._reused = server.is_reusable and not server.has_surplus
        if not self._reused:
            self._close_upstream()
        if not self._client.is_reusable:
            self._stream.write_eof()
        return self._client.is_reusable

    async def _send_request(self, server: _Peer, head: h11.Request) -> None:
        event: object = head
        while isinstance(event, h11.Event):
            try:
                await server.send(event)
            except OSError:  # it may have answered early
                return
            if isinstance(event, h11.EndOfMessage):
                break
            event = await self._client.receive()
        # Pass on a client's leaving, or a server that never answers would hold this connection for ever.
        if not self._client.http.trailing_data[0]:
            data = await self._stream.read()
            self._stream.unread(data)
            if not data:
                with suppress(OSError):
                    server.stream.write_eof()

    async def _return_response(self, server: _Peer, request: h11.Request, destination: Destination, mask: Mask) -> None:
        while server.http.their_state in (h11.IDLE, h11.SEND_RESPONSE, h11.SEND_BODY):
            try:
                event = _returned(await server.receive(), mask)
            except (h11.ProtocolError, OSError) as error:
                if isinstance(error, ssl.SSLError) and "CERTIFICATE_REQUIRED" in str(error):
                    raise self._dialer.deny(destination, Reason.CLIENT_CERTIFICATE) from None
                event = None
            if isinstance(event, h11.Response | h11.InformationalResponse):
                self._status = event.status_code
            if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
                if self._reused or self._client.http.our_state is not h11.SEND_RESPONSE:
                    raise ConnectionResetError  # as the server did; clients know when to try again
                raise UnreachableError(f"{destination} did not answer in HTTP")
            if isinstance(event, h11.EndOfMessage) and self._client.http.their_http_version != b"1.1":
                event = h11.EndOfMessage()  # HTTP/1.0 has no trailers
            await self._client.send(event)
            if isinstance(event, h11.Response) and (size := _plain_body_size(request, event)) > BYPASS_BYTES:
                await self._copy_body(server, size)
                return

    async def _copy_body(self, server: _Peer, size: int) -> None:
        """Passes on a body of a known size as it arrives. In h11, each piece would be copied three times."""
        data = server.http.trailing_data[0]
        while len(data) < size:
            await self._stream.write(data)
            size -= len(data)
            if not (data := await server.stream.read()):
                raise ConnectionResetError  # as the server did, so that the client does not take the body for whole
        await self._stream.write(data[:size])
        self._client.has_bypassed, server.has_bypassed = True, len(data) == size

    async def _refuse(self, status: HTTPStatus, why: Exception | str) -> None:
        if self._client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"murmur: {why}\n".encode()
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\n"
                f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
            )
            await self._stream.write(head.encode() + body)
            self._stream.write_eof()

    def _close_upstream(self) -> None:
        upstream, self._upstream, self._reused = self._upstream, None, False
        if upstream:
            upstream.close()


def _plain_body_size(request: h11.Request, response: h11.Response) -> int:
    """The size of a response's body if its head states that, and otherwise 0. h11 has checked the headers."""
    headers = dict(response.headers)
    if request.method == b"HEAD" or response.status_code in _WITHOUT_BODY or b"transfer-encoding" in headers:
        return 0
    return int(headers.get(b"content-length", 0))


def _returned(event: object, mask: Mask) -> object:
    """A part of a response, as the client gets it. Its body is left alone."""
    if not isinstance(event, h11.Response | h11.InformationalResponse | h11.EndOfMessage):
        return event
    headers = [(mask(name), mask(value)) for name, value in event.headers.raw_items()]
    if isinstance(event, h11.EndOfMessage):
        return h11.EndOfMessage(headers=headers)
    return type(event)(status_code=event.status_code, headers=headers, reason=mask(event.reason))
