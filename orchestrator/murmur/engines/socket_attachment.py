"""The half of an `Attachment` that is the same for every engine whose channel is a socket."""

import asyncio


class SocketAttachment:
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

    def hang_up(self) -> None:
        """The runtime sees the end of its stdin, and exits."""
        if self.writer:
            self.writer.transport.abort()
