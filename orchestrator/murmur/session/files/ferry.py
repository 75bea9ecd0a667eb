"""Keeps a session's folder and its sandbox in step when they share no disk: files cross the channel."""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from pathlib import PurePosixPath

from murmur.engines.bootstrap import program_command
from murmur.engines.sandbox import Sandbox
from murmur.errors import MurError, Notice, Notify
from murmur.session.files.folder import SessionFolder
from murmur.session.layout import HOME_FOLDER, OUT_FOLDER, Layout
from murmur.text import shorten
from murmur_sandbox.protocol import Run

MAX_OUT_BYTES = 64 << 20  # they are held in memory
MAX_OUT_FILES = 1000
SECONDS = 60


class Stranded(Notice):
    """Files did not cross. It names no path of the host, so whoever gave the task may be told."""


class Ferry:
    def __init__(self, sandbox: Sandbox, folder: SessionFolder, layout: Layout, notify: Notify) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._inside = layout.inside(layout.folder)
        self._notify = notify
        self._waiting = {f"{self._inside}/{name}/.keep": b"" for name in (HOME_FOLDER, OUT_FOLDER)}
        self._brought: set[str] = set()
        folder.on_write = self._written

    def add(self, path: str, data: bytes) -> None:
        self._waiting[path] = data

    async def deliver(self) -> None:
        """Sends what the host has written since the last time."""
        files, self._waiting = self._waiting, {}
        if not files:
            return
        for_stdin = b"".join(json.dumps([path, len(data)]).encode() + b"\n" + data for path, data in files.items())
        refused = await self._run(["put"], for_stdin)
        if lost := [path for path in files if refused is None or json.dumps(path).encode() in refused]:
            only_ours = all(PurePosixPath(path).parent == self._inside for path in lost)  # such as task.md
            kind = Notice if only_ours else Stranded
            self._notify(kind("warning", f"cannot write {shorten(', '.join(lost), 500)} in the sandbox"))

    async def collect(self) -> None:
        """Brings `out/` back."""
        output = await self._run(["get", f"{self._inside}/{OUT_FOLDER}", str(MAX_OUT_BYTES)], b"")
        files: dict[str, bytes | None] = {}
        try:
            if output is None:
                raise ValueError("it cannot be read")
            files.update(_unpack(output))
        except (ValueError, TypeError, RecursionError) as error:
            self._warn(f"cannot bring all of out/ back from the sandbox: {error}")
        else:
            self._remove(self._brought - files.keys())
        for name, data in files.items():
            if data is not None:
                self._keep(name, data)
        if left := [f"out/{name}" for name, data in files.items() if data is None]:
            self._warn(f"left behind, since out/ is over {MAX_OUT_BYTES >> 20} MiB: {shorten(', '.join(left), 500)}")

    def _keep(self, name: str, data: bytes) -> None:
        try:
            self._folder.write(f"{OUT_FOLDER}/{name}", data)
            self._brought.add(name)
        except MurError:
            self._warn(f"left behind, since it cannot be stored: out/{shorten(name, 100)}")

    def _remove(self, names: set[str]) -> None:
        """By path, which is safe here: no sandbox sees this folder."""
        self._brought -= names
        for path in (self._folder.path / OUT_FOLDER / name for name in names):
            with contextlib.suppress(OSError):
                path.unlink()

    def _warn(self, message: str) -> None:
        self._notify(Stranded("warning", message))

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
        if not isinstance(name, str) or {"", ".", ".."} & set(name.split("/")):
            raise ValueError("a file has a name that is not safe")
        start = end + max(size, 0)
        if name.isprintable() and name != ".keep":
            yield name, output[end:start] if size >= 0 else None
    raise ValueError(f"it holds more than {MAX_OUT_FILES:,} files")
