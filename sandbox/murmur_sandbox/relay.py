"""Loopback listeners that hand each connection to the host's gate. Nothing is decided here."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import struct
from collections.abc import Callable

from murmur_sandbox.channel import Channel, Stream
from murmur_sandbox.loop import READABLE, WRITABLE
from murmur_sandbox.protocol import MAX_CONNECTIONS, Accepted, Dial, Dialed, Frame, Kind


class Relay:
    """Joins TCP connections inside the sandbox to streams of the channel, in either direction."""

    def __init__(self, channel: Channel, listeners: list[tuple[str, int]]) -> None:
        self._channel = channel
        self._numbers = itertools.count(2, 2)
        self._open = 0
        self._indexes = itertools.count()
        self._listeners: list[tuple[int, socket.socket]] = []
        for address, port in listeners:
            with contextlib.suppress(OSError) if ":" in address else contextlib.nullcontext():  # no IPv6
                self._bind(address, port)
        self._listen()

    def add_listener(self, address: str, port: int) -> None:
        with contextlib.suppress(OSError):
            self._bind(address, port)
        self._listen()

    def dial(self, number: int, dial: Dial) -> None:
        try:
            _Dialing(self._channel, number, dial)
        except OSError:
            self._channel.send(Frame(Kind.CLOSE, number))

    def _bind(self, address: str, port: int) -> None:
        index = next(self._indexes)
        listener = socket.create_server((address, port), family=_family(address), backlog=4096)
        listener.setblocking(False)
        self._listeners.append((index, listener))

    def _listen(self) -> None:
        """Accepts connections while there is room. Past the cap, new connections wait in the kernel's backlog."""
        for index, listener in self._listeners:
            if self._open < MAX_CONNECTIONS:
                self._channel.loop.watch(listener.fileno(), READABLE, self._acceptor(index, listener))
            else:
                self._channel.loop.unwatch(listener.fileno())

    def _acceptor(self, index: int, listener: socket.socket) -> Callable[[], None]:
        def accept() -> None:
            try:
                client, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            number = next(self._numbers)
            self._channel.tell(number, Accepted(index))
            _Connection(self._channel, number, client, self._closed)
            self._open += 1
            if self._open == MAX_CONNECTIONS:
                self._listen()

        return accept

    def _closed(self) -> None:
        self._open -= 1
        if self._open == MAX_CONNECTIONS - 1:
            self._listen()


class _Dialing:
    """A connection on its way to a server. If that one's backlog is full, it waits until the host gives up."""

    def __init__(self, channel: Channel, number: int, dial: Dial) -> None:
        self._channel = channel
        self._number = number
        with socket.socket(_family(dial.address)) as server:
            server.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                server.connect((dial.address, dial.port))
            self._server = server.dup()
        channel.streams[number] = lambda _: self._end().close()  # the host can only close it
        channel.loop.watch(self._server.fileno(), WRITABLE, self._on_ready)

    def _on_ready(self) -> None:
        if self._server.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._end()
            self._refuse()
            return
        try:
            self._server.getpeername()
        except OSError:  # the loop's news was of an earlier holder of this descriptor
            return
        try:
            _Connection(self._channel, self._number, self._end(), lambda: None)
        except OSError:
            self._refuse()
        else:
            self._channel.tell(self._number, Dialed())

    def _refuse(self) -> None:
        self._server.close()
        self._channel.send(Frame(Kind.CLOSE, self._number))

    def _end(self) -> socket.socket:
        self._channel.loop.unwatch(self._server.fileno())
        del self._channel.streams[self._number]
        return self._server


class _Connection(Stream):
    def __init__(self, channel: Channel, number: int, peer: socket.socket, gone: Callable[[], None]) -> None:
        self._peer = peer
        self._gone = gone
        self._was_reset = False
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().__init__(channel, number, os.dup(peer.fileno()), os.dup(peer.fileno()))

    def reset(self) -> None:
        # A connection that broke outside must not look complete inside.
        self._was_reset = True
        self._peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        super().reset()

    def on_failure(self) -> None:
        self._channel.send(Frame(Kind.CLOSE, self._number))
        self.reset()

    def on_sink_end(self) -> None:
        if not self._was_reset:
            with contextlib.suppress(OSError):
                self._peer.shutdown(socket.SHUT_WR)

    def on_gone(self) -> None:
        self._peer.close()
        self._gone()


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET
