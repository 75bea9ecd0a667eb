"""What each kind of call does in a sandbox. All that a caller names is inside that, and never on the server."""

import asyncio
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from murmur.engines.command import KILLED
from murmur.errors import MurError, io_error
from murmur.sandbox import arguments
from murmur.sandbox.arguments import CommandLine
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.file_records import read_records
from murmur.sandbox.local import LocalSandbox
from murmur.sandbox.remote import wire
from murmur.sandbox.remote.changes import CLOCK_TICK_SECONDS, ChangeFinder
from murmur.serve.sandboxes.attempts import AttemptSandbox
from murmur.serve.sandboxes.calls import Call
from murmur.serve.sandboxes.ceiling import Template
from murmur.threads import together

MAX_LEFT_OUT = 100


class CallWork:
    """Does the calls of one sandbox that has started. Each raises MurError or OSError."""

    def __init__(self, box: LocalSandbox, template: Template, settings: wire.Settings, workdir: Path) -> None:
        self._box, self._template, self._settings = box, template, settings
        self._finder = ChangeFinder(workdir)
        if isinstance(box, AttemptSandbox) and settings.keeps_files:
            box.before_check = self._freeze_changes

    def close(self) -> None:
        self._finder.close()

    async def do(self, request: wire.AnyCall, call: Call) -> None:
        box = self._box
        if isinstance(box, AttemptSandbox) and not box.takes(request):
            raise MurError("E-API-005", f"a sandbox for an attempt takes no `{request.kind}` call now")
        match request:
            case wire.Exec():
                stdin = None if request.input == b"" else call.input.pieces()
                end = await box.run(
                    self._line(request), request.max_output, stdin, call.stdout.write, call.stderr.write
                )
                call.exit = wire.CommandEnd(**asdict(end))
            case wire.Spawn():
                await self._spawn(request, call)
            case wire.ReadFile():
                await box.read_file(_path(request), request.max_bytes, self._user(request.user), call.stdout.write)
            case wire.WriteFile():
                await box.write_file(_path(request), call.input.pieces(), self._user(request.user))
            case wire.Upload():
                path, user = _path(request), self._user(request.user)
                await box.call(lambda: box.files(user).upload_records(read_records(call.input.pieces()), path))
            case wire.Download():
                path, user = _path(request), self._user(request.user)
                await box.call(lambda: box.files(user).download_records(path, call.stdout.write))
            case wire.Fill():
                self._check_has_folder()
                await box.call(lambda: self._fill(call))
            case wire.Changes():
                self._check_has_folder()
                await self._changes(request, call)
            case wire.Connect():
                await box.call(lambda: self._connect(request.port, call))
            case wire.BeginAttempt():
                if not isinstance(box, AttemptSandbox):
                    raise MurError("E-API-002", "the sandbox was not started for an attempt")
                await box.call(partial(box.begin, call.input.pieces()))

    @property
    def _room(self) -> int:
        """A sandbox may pass its limit for a moment, or by having been sent the files."""
        return 2 * self._box.core.spec.limits.workdir_bytes

    async def _freeze_changes(self) -> None:
        """What the check writes is not the agent's work."""
        core = self._box.core
        await core.pull_workspace()
        try:
            await self._finder.freeze(self._room, core.layout.folder.parent)
        except OSError as error:
            raise io_error(error, "keep the agent's changes") from None

    def _line(self, request: wire.Exec | wire.Spawn) -> CommandLine:
        line = arguments.to_command_line(request.command, request.cwd, request.env, request.timeout, request.user)
        return replace(line, user=self._user(line.user), timeout=self._template.timeout(line.timeout))

    def _user(self, user: str | None) -> str | None:
        self._template.check_user(user := arguments.to_user(user))
        return user

    def _check_has_folder(self) -> None:
        if self._settings.in_image:
            raise MurError("E-API-002", "a sandbox with in_image has no working folder")

    async def _spawn(self, request: wire.Spawn, call: Call) -> None:
        async def feed() -> None:
            with suppress(ConnectionError, MurError):
                async for piece in call.input.pieces():
                    await command.write(piece)
                await command.end_input()
            call.input.close()

        def on_exit() -> None:
            exit_code = KILLED if command.exit_code is None else command.exit_code
            call.exit = wire.CommandEnd(exit_code=exit_code, timed_out=command.timed_out)
            call.changed.notify()

        command = call.command = await self._box.spawn(self._line(request))
        call.mark_started()
        feeding = asyncio.create_task(feed())
        try:
            await command.follow(call.stdout.write, call.stderr.write, on_exit)
        finally:
            feeding.cancel()

    async def _fill(self, call: Call) -> None:
        await self._box.files(None).fill_workspace(read_records(call.input.pieces()), call.left_out, MAX_LEFT_OUT)
        if self._settings.keeps_files:
            if self._box.core.file_sync:  # which would fetch the newest files again, as if they had changed
                await asyncio.sleep(CLOCK_TICK_SECONDS)
            await self._box.core.pull_workspace()
            await self._finder.begin()

    async def _changes(self, request: wire.Changes, call: Call) -> None:
        try:
            await self._box.pull_workspace()
        except SandboxEndedError:
            if not self._settings.keeps_files:
                raise
            await self._box.until_gone()  # it is bringing the last of its work to the disk
        core = self._box.core
        finder = ChangeFinder(core.layout.workdir) if request.whole else self._finder
        await finder.write_changes(call.id, request.since, self._room, call.stdout.write)

    async def _connect(self, port: int, call: Call) -> None:
        async def send() -> None:
            with suppress(OSError):  # the server may still be answering
                async for piece in call.input.pieces():
                    await server.write(piece)
                server.write_eof()
            call.input.close()

        async def receive() -> None:
            while data := await server.read():
                await call.stdout.write(data)
            call.stdout.finish()

        ports = self._box.core.ports
        if port not in ports.published_elsewhere:
            raise arguments.bad_argument("port", f"{port} is not published", "publish it first")
        with closing(await ports.dial(port)) as server:
            call.mark_started()
            await together(send(), receive())


def _path(request: wire.ReadFile | wire.WriteFile | wire.Upload | wire.Download) -> str:
    return arguments.to_path(request.path, "path")
