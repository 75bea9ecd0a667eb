"""The calls that go on in the background: a spawned command, and a connection to a port."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from murmur.engines.command import Writer
from murmur.errors import MurError
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.remote.calls import Call, Link
from murmur.threads import together


class RemoteCommand:
    """The `RunningCommand` of a sandbox on a server."""

    def __init__(self, link: Link, call: Call) -> None:
        self._link, self._call = link, call

    @property
    def exit_code(self) -> int | None:
        return self._call.state.exit.exit_code if self._call.state.exit else None

    @property
    def timed_out(self) -> bool:
        return bool(self._call.state.exit and self._call.state.exit.timed_out)

    async def follow(self, stdout: Writer, stderr: Writer, on_exit: Callable[[], object]) -> None:
        call = self._call

        async def until_exit() -> None:
            while not call.state.exit and not call.state.done:
                await call.update()
            on_exit()

        async def follow() -> None:
            try:
                await together(call.copy("stdout", stdout), call.copy("stderr", stderr), until_exit())
                while not call.state.done:
                    await call.update()
            finally:
                await call.close()
            if call.state.error:
                raise call.state.error.as_mur_error()

        await self._link.supervise(follow())

    async def write(self, data: bytes) -> None:
        await self._link.supervise(self._call.write(data))

    async def end_input(self) -> None:
        with suppress(BrokenPipeError, SandboxEndedError):
            await self._link.supervise(self._call.write(b"", end=True))

    async def signal(self, name: str) -> None:
        await self._link.supervise(self._call.signal(name))


class RemoteStream:
    """The `ByteStream` of a connection to a port of a sandbox on a server."""

    def __init__(self, link: Link, call: Call) -> None:
        self._link, self._call = link, call
        self._ending_input: asyncio.Task[None] | None = None

    @property
    def at_eof(self) -> bool:
        return self._call.has_ended("stdout")

    async def read(self) -> bytes:
        try:
            return await self._call.read("stdout")
        except MurError as error:
            raise ConnectionResetError(error.message) from None

    async def write(self, data: bytes, *, end: bool = False) -> None:
        try:
            await self._call.write(data, end=end)
        except MurError as error:
            raise ConnectionResetError(error.message) from None

    def write_eof(self) -> None:
        async def end_input() -> None:
            with suppress(OSError):
                await self.write(b"", end=True)

        self._ending_input = self._link.begin(end_input())

    def close(self) -> None:
        async def close() -> None:
            if self._ending_input:  # the server in the sandbox may still be reading what was sent
                await self._ending_input
                with suppress(MurError):
                    await self._call.update()
            await self._call.close()

        self._link.begin(close())
