"""What crosses a control socket: JSON objects, one to a line.

The session speaks first, and says what it is. So nothing is left waiting for a session that is suspended, to be done
long after its client gave up. The client then sends `operation` and `arguments`. The session's last message has
`result` or `error`, and an operation may exchange others before that.
"""

import asyncio
import json
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from murmur.errors import MurError

if TYPE_CHECKING:
    from murmur.sandbox.recorded import RecordedSandbox

MAX_MESSAGE_BYTES = 4 << 20

Message = dict[str, Any]


class Connection:
    """One end of a connection to a control socket. Its methods raise ConnectionError once the other end is gone."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def of(cls, connected: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=connected, limit=MAX_MESSAGE_BYTES))

    async def receive(self) -> Message:
        """The next message. One that reports an error is raised as that."""
        try:
            message = json.loads(await self._reader.readline())
        except ValueError:
            message = None
        if not isinstance(message, dict):
            raise ConnectionResetError
        if error := message.get("error"):
            raise MurError(error["code"], error["message"], error["hint"])
        return message

    async def send(self, **message: Any) -> None:
        """Waits while the other end is behind."""
        self.post(**message)
        await self._writer.drain()

    def post(self, **message: Any) -> None:
        """Sends a small message without waiting. It is dropped if the other end is gone."""
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    def post_error(self, error: MurError) -> None:
        self.post(error={"code": error.code, "message": error.message, "hint": error.hint})

    async def flush(self) -> None:
        """Waits until the other end has left. If this one closed first, a write there would lose the last messages."""
        with suppress(OSError):
            while await self._reader.read(MAX_MESSAGE_BYTES):
                pass

    def close(self) -> None:
        self._writer.transport.abort()


@dataclass(frozen=True)
class Request:
    """One client's request, as the session's operation gets it."""

    sandbox: "RecordedSandbox"
    arguments: Message
    client: Connection  # for an operation that has more to say than its result
