"""The part of an `Attachment` that the Docker and bubblewrap engines share."""

import asyncio


class SocketAttachment:
    """Implements the writing side of an `Attachment` whose channel is a socket. A subclass opens the socket."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter | None = None

    @property
    def backlog(self) -> int:
        return self.writer.transport.get_write_buffer_size() if self.writer else 0

    def write(self, data: bytes) -> None:
        if self.writer and not self.writer.is_closing():
            self.writer.write(data)

    async def drain(self) -> None:
        if self.writer:
            await self.writer.drain()

    def disconnect(self) -> None:
        """Closes the socket at once. The runtime then sees the end of its stdin, and exits."""
        if self.writer:
            self.writer.transport.abort()
