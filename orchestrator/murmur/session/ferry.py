"""Keeps a session's folder and its sandbox in step when they share no disk: files cross the channel."""

import asyncio
import json
from collections.abc import Iterator

from murmur.engines.bootstrap import program_command
from murmur.engines.sandbox import Sandbox
from murmur.errors import Notice, Notify
from murmur.session.folder import SessionFolder
from murmur.session.layout import HOME_FOLDER, OUT_FOLDER, Layout
from murmur_sandbox.protocol import Run

MAX_OUT_BYTES = 64 << 20  # they are held in memory
MAX_OUT_FILES = 1000
SECONDS = 60


class Ferry:
    def __init__(self, sandbox: Sandbox, folder: SessionFolder, layout: Layout, notify: Notify) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._inside = layout.inside(layout.folder)
        self._notify = notify
        self._waiting = {f"{self._inside}/{name}/.keep": b"" for name in (HOME_FOLDER, OUT_FOLDER)}
        folder.on_write = self._written

    def add(self, path: str, data: bytes) -> None:
        self._waiting[path] = data

    async def deliver(self) -> None:
        """Sends what the host has written since the last time."""
        files, self._waiting = self._waiting, {}
        for_stdin = b"".join(json.dumps([path, len(data)]).encode() + b"\n" + data for path, data in files.items())
        if files and await self._run(["put"], for_stdin) is None:
            self._notify(Notice("warning", f"cannot write {', '.join(files)} in the sandbox"))

    async def collect(self) -> None:
        """Brings `out/` back."""
        output = await self._run(["get", f"{self._inside}/{OUT_FOLDER}", str(MAX_OUT_BYTES)], b"")
        try:
            if output is None:
                raise ValueError("it cannot be read")
            for name, data in _unpack(output):
                if data is None:
                    self._notify(
                        Notice("warning", f"out/{name} is left behind: out/ is over {MAX_OUT_BYTES >> 20} MiB")
                    )
                elif name != ".keep":
                    self._folder.write(f"{OUT_FOLDER}/{name}", data)
        except (ValueError, TypeError, RecursionError) as error:
            self._notify(Notice("warning", f"cannot bring all of out/ back from the sandbox: {error}"))

    def _written(self, name: str, data: bytes) -> None:
        if not name.startswith(f"{OUT_FOLDER}/"):
            self.add(f"{self._inside}/{name}", data)

    async def _run(self, arguments: list[str], for_stdin: bytes) -> bytes | None:
        """Its output, or None if it failed."""
        command = self._sandbox.run(Run([*program_command("ferry"), *arguments], self._sandbox.environment, None, None))
        output = bytearray()
        try:
            async with asyncio.timeout(SECONDS):
                await command.control.write(for_stdin)
                command.control.write_eof()
                while data := await command.stdout.read():
                    output += data
                    if len(output) > 2 * MAX_OUT_BYTES:
                        return None
                await command.wait()
        except OSError:
            return None
        finally:
            command.close()
        return None if command.exit_code else bytes(output)


def _unpack(output: bytes) -> Iterator[tuple[str, bytes | None]]:
    start = 0
    for _ in range(MAX_OUT_FILES + 1):
        if start == len(output):
            return
        end = output.index(b"\n", start) + 1
        name, size = json.loads(output[start:end])
        if not isinstance(name, str) or not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
            raise ValueError("a file has a name that is not safe")
        start = end + max(size, 0)
        yield name, output[end:start] if size >= 0 else None
    raise ValueError(f"it holds more than {MAX_OUT_FILES:,} files")
