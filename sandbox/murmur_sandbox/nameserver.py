"""Answers every DNS query with "no such name", and tells the host what was asked.

Nothing is resolved and nothing leaves. It is here for programs that ignore the proxy: without it, the
host would never learn which name they wanted, and could not tell the model or the user.
"""

from __future__ import annotations

import contextlib
import socket

from murmur_sandbox.channel import Channel
from murmur_sandbox.loop import READABLE
from murmur_sandbox.protocol import Lookup

_HEADER_BYTES = 12
_NO_SUCH_NAME = b"\x81\x83\x00\x01" + bytes(6)  # the flags, one question, no records
_ADDRESS_TYPES = (b"\x00\x01", b"\x00\x1c")  # A and AAAA


class Nameserver:
    def __init__(self, channel: Channel, address: str) -> None:
        self._channel = channel
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((address, 53))
        self._socket.setblocking(False)
        self._last_asked: tuple[object, str] | None = None
        channel.loop.watch(self._socket.fileno(), READABLE, self._answer)

    def _answer(self) -> None:
        with contextlib.suppress(OSError, IndexError):
            query, client = self._socket.recvfrom(512)
            labels, end = [], _HEADER_BYTES
            while length := query[end]:
                labels.append(query[end + 1 : end + 1 + length].decode("ascii", "replace"))
                end += 1 + length
            asked = (client, ".".join(labels))
            if query[end + 1 : end + 3] in _ADDRESS_TYPES and asked != self._last_asked:
                self._last_asked = asked  # one lookup is a query of each type
                self._channel.tell(0, Lookup(asked[1]))
            self._socket.sendto(query[:2] + _NO_SUCH_NAME + query[_HEADER_BYTES : end + 5], client)
