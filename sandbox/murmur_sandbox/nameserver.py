"""Takes every DNS query, and answers as the host says: with an address of the relay's, or "no such name".

Nothing is resolved and nothing leaves. It is here for programs that ignore the proxy.
"""

from __future__ import annotations

import contextlib
import socket
from collections import deque

from murmur_sandbox.channel import Channel
from murmur_sandbox.loop import READABLE
from murmur_sandbox.protocol import Lookup

MAX_WAITING = 1024

_HEADER_BYTES = 12
_A, _AAAA = b"\x00\x01", b"\x00\x1c"
_FOUND, _NO_SUCH_NAME = b"\x81\x80", b"\x81\x83"
_RECORD = b"\xc0\x0c" + _A + b"\x00\x01" + bytes(4) + b"\x00\x04"  # for the question's name, and not to be cached


class Nameserver:
    def __init__(self, channel: Channel, address: str) -> None:
        self._channel = channel
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((address, 53))
        self._socket.setblocking(False)
        self._last_asked: tuple[object, str] | None = None
        self._waiting: deque[tuple[bytes, tuple[str, int]]] = deque()
        channel.loop.watch(self._socket.fileno(), READABLE, self._take)

    def resolved(self, address: str | None) -> None:
        self._answer(*self._waiting.popleft(), address)

    def _take(self) -> None:
        with contextlib.suppress(OSError, IndexError):
            query, client = self._socket.recvfrom(512)
            labels, end = [], _HEADER_BYTES
            while length := query[end]:
                labels.append(query[end + 1 : end + 1 + length].decode("ascii", "replace"))
                end += 1 + length
            query, asked = query[: end + 5], (client, ".".join(labels))
            if query[-4:-2] not in (_A, _AAAA):
                self._answer(query, client, None)
            elif len(self._waiting) < MAX_WAITING:
                self._waiting.append((query, client))
                self._channel.tell(0, Lookup(asked == self._last_asked, asked[1]))
                self._last_asked = asked

    def _answer(self, query: bytes, client: tuple[str, int], address: str | None) -> None:
        record = _RECORD + socket.inet_aton(address) if address and query[-4:-2] == _A else b""
        counts = bytes([0, 1, 0, bool(record), 0, 0, 0, 0])
        with contextlib.suppress(OSError):
            header = query[:2] + (_FOUND if address else _NO_SUCH_NAME) + counts
            self._socket.sendto(header + query[_HEADER_BYTES:] + record, client)
