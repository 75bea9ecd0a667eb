"""`murmur.AsyncSandbox`: the sandbox as a Python program uses it. docs/guides/python.md is its manual."""

import io
from collections.abc import Mapping, Sequence
from copy import copy as shallow_copy
from pathlib import Path
from typing import Self

from murmur.engines.command import OutputBuffer
from murmur.engines.contract import ImageInfo
from murmur.errors import MurError
from murmur.sandbox import arguments
from murmur.sandbox.arguments import NOT_GIVEN, Content, StrPath
from murmur.sandbox.backend import Backend, notify_logger
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.local import LocalSandbox
from murmur.sandbox.process import AsyncProcess, ExecResult
from murmur.trace.recorder import ExitStatus

MAX_OUTPUT = 10 << 20
MAX_READ = 1 << 30


class AsyncSandbox:
    """An isolated place to run commands, with a trace of all that happens in it. Use it with `async with`.

    With no arguments it has the default image, an empty working folder, and no network.

    A command that fails or times out is a result. A file call raises the usual OSError. All else is a MurError.
    """

    def __init__(
        self,
        *,
        image: str | None = None,
        allow: Sequence[str] = NOT_GIVEN,
        workdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        engine: str | None = None,
        manifest: StrPath | None = None,
        sessions: StrPath | None = None,
        user: str | None = None,
        copy: bool = False,
        dockerfile: StrPath | None = None,
        resources: Mapping[str, int] | None = None,
        in_image: bool = False,
        url: str | None = None,
        token: str | None = None,
        template: str | None = None,
        lifetime: float | None = None,
        attach: str | None = None,
    ) -> None:
        """Checks the arguments, and starts nothing.

        Args:
            image: Any container image.
            allow: The hosts that commands may reach, as entries of `capabilities.network.allow`.
            workdir: A folder of this machine to work in, in place of an empty one.
            env: Variables for every command.
            engine: "docker", "bubblewrap" or "kubernetes".
            manifest: A `murmur.yaml` or its folder, for limits, mounts, set-up and secrets. Other arguments win.
            sessions: The folder in which the session is recorded.
            user: Who commands run as: "root", or another user of the image. With one, each call may name its own.
            copy: Whether to work in a private copy of `workdir`, which is left as it is until `apply`.
            dockerfile: A Dockerfile to build the image from, in place of `image`. Its folder is the context.
            resources: Limits, by the keys of `capabilities.resources`.
            in_image: Whether to work in the image's own folders, with no working folder. It needs a `user`.
            url: The address of a `mur serve --sandboxes`, which is to run the sandbox. There `allow` and `resources`
                narrow a template's, and `engine`, `manifest` and `dockerfile` are the server's to choose.
            token: The caller's token for that server. By default it is in MURMUR_A2A_TOKEN.
            template: The name of one of the server's manifests, if it has several.
            lifetime: The seconds for which the server keeps the sandbox once it hears nothing from this process.
            attach: The `session_id` of a sandbox that runs on the server, to use in place of a new one.
        """
        self._backend: Backend
        self._came_started = False
        if url is None:
            arguments.refuse("it needs a url", token=token, template=template, lifetime=lifetime, attach=attach)
            capsule = arguments.make_capsule(
                manifest, image, dockerfile, engine, user, allow, resources, sessions, notify_logger
            )
            source = arguments.make_source(workdir, copy=copy, in_image=in_image)
            arguments.check_in_image(capsule, in_image=in_image)
            self._backend = LocalSandbox(capsule, source, arguments.to_environment(env), notify_logger)
            return

        from murmur.sandbox.remote.arguments import remote_sandbox  # its HTTP client is slow to load

        chosen_there = "with a url, the server's template decides that"
        arguments.refuse(chosen_there, engine=engine, manifest=manifest, dockerfile=dockerfile)
        source = arguments.make_source(workdir, copy=copy, in_image=in_image)
        self._backend = remote_sandbox(
            url, token, attach, source, sessions, template, image, user, allow, env, resources, lifetime
        )

    @property
    def session_id(self) -> str:
        """The id by which `mur trace` knows this sandbox."""
        return self._backend.session_id

    @property
    def trace(self) -> Path:
        """The path of its `trace.jsonl`, which stays when the sandbox has gone."""
        return self._backend.trace

    @property
    def allow(self) -> list[str]:
        """The entries of its network policy as they stand, with the manifest's."""
        return self._backend.allow

    async def __aenter__(self) -> Self:
        if self._came_started and not self._backend.is_closing:
            return self
        return await self.start()

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            problem = f"the caller raised {type(error).__name__}"  # its text could hold a secret that we do not know
            self._backend.exit_status = ExitStatus("failed", error=MurError("E-RUN-007", problem))
        elif error:
            self._backend.exit_status = ExitStatus("canceled")
        try:
            await self.close()
        except SandboxEndedError:
            if not error:  # the caller's own comes first, and the trace has ours
                raise

    async def start(self) -> Self:
        """Starts the sandbox, and returns it when commands can run. `async with` does this."""
        await self._backend.start()
        return self

    async def close(self) -> None:
        """Kills all that still runs, and returns when the sandbox is gone and its trace is complete.

        Raises MurError if its last checks fail, as when the trace has lost an event.
        """
        await self._backend.close()

    async def detach(self) -> None:
        """Leaves a server's sandbox running, for `attach` to take up before its `lifetime` has passed.

        Background commands run on. This object is closed, and a `workdir` gets the changes so far and no later ones.
        """
        await self._backend.detach()

    async def exec(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: Content | None = None,  # noqa: A002
        timeout: float | None = None,
        max_output: int = MAX_OUTPUT,
        user: str | None = None,
    ) -> ExecResult:
        """Runs a command to its end. If the call is cancelled, the command is killed.

        Args:
            command: A program and its arguments, or a str for `sh -c`.
            cwd: Where it runs. A relative path is from the working folder.
            env: Variables to add.
            input: Its stdin: text, bytes or an open file. By default that is empty.
            timeout: The seconds after which it is killed, with all that it has started.
            max_output: The bytes to keep of stdout, and again of stderr. Past that, the middle is left out.
            user: Who runs it, in a sandbox that was started with a user: a name, a uid, or `user:group`.
        """
        line = arguments.to_command_line(command, cwd, env, timeout, user)
        stdin = None if input is None else arguments.to_pieces(input, "input")
        cap = arguments.to_count(max_output, "max_output")
        stdout, stderr = OutputBuffer.of_both_ends(cap), OutputBuffer.of_both_ends(cap)
        end = await self._backend.run(line, cap, stdin, stdout.write, stderr.write)
        return ExecResult(stdout_bytes=bytes(stdout), stderr_bytes=bytes(stderr), **vars(end))

    async def spawn(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        max_output: int = MAX_OUTPUT,
        user: str | None = None,
    ) -> AsyncProcess:
        """Starts a command in the background. As for `exec`, but `max_output` counts unread bytes."""
        limit = arguments.to_count(max_output, "max_output")
        line = arguments.to_command_line(command, cwd, env, timeout, user)
        return AsyncProcess(await self._backend.spawn(line), limit)

    async def read_file(self, path: StrPath, *, max_bytes: int = MAX_READ, user: str | None = None) -> bytes:
        """Returns a file's bytes. One that is over `max_bytes` raises OSError with EFBIG: `download` it instead."""
        name, limit = arguments.to_path(path, "path"), arguments.to_count(max_bytes, "max_bytes")
        content = io.BytesIO()

        async def keep(data: bytes) -> None:
            content.write(data)

        await self._backend.read_file(name, limit, arguments.to_user(user), keep)
        return content.getvalue()

    async def write_file(self, path: StrPath, content: Content, *, user: str | None = None) -> None:
        """Writes text, bytes or an open file's content to a file, and makes the folders above it."""
        name, pieces = arguments.to_path(path, "path"), arguments.to_pieces(content, "content")
        await self._backend.write_file(name, pieces, arguments.to_user(user))

    async def upload(self, source: StrPath, target: StrPath, *, user: str | None = None) -> None:
        """Copies a file or a whole folder of this machine to the path `target` in the sandbox."""
        paths = arguments.to_host_path(source, "source"), arguments.to_path(target, "target")
        await self._backend.upload(*paths, arguments.to_user(user))

    async def download(self, source: StrPath, target: StrPath, *, user: str | None = None) -> None:
        """Copies a file or a whole folder of the sandbox to the path `target` on this machine."""
        paths = arguments.to_path(source, "source"), arguments.to_host_path(target, "target")
        await self._backend.download(*paths, arguments.to_user(user))

    async def expose(self, port: int) -> str:
        """Publishes a port of the sandbox on this machine's loopback, and returns `http://127.0.0.1:PORT`."""
        return await self._backend.expose(arguments.to_count(port, "port", 65535))

    async def set_allow(self, allow: Sequence[str]) -> None:
        """Replaces the entries of the network policy, the manifest's too. If it refuses one, nothing has changed.

        The connections that a removed entry allowed are cut. The trace has an event for each change.
        """
        await self._backend.set_allow(arguments.to_entries(allow))

    async def image_info(self) -> ImageInfo:
        """Returns the image's name and, on Docker, its user, working folder and entry point, which we never apply."""
        return await self._backend.image_info()

    async def fork(self) -> Self:
        """Starts another sandbox like this one, on a private copy of the working folder as it is now, and returns it.

        Only that folder is carried over, with its git state. Each of the two is closed on its own.
        """
        return self._with_started(await self._backend.fork())

    async def apply(self, *, ignored: bool = False, force: bool = False) -> list[str]:
        """Brings the changes in the copy into `workdir`, as `mur apply` does, and returns the paths that it changed.

        It works while the sandbox runs, and after it has closed. If it raises, the folder is as it was. Where the
        sandbox works in the folder itself, there is nothing to do.

        Args:
            ignored: Whether to bring in caches too, and the files that git ignores.
            force: Whether to overwrite what was edited in `workdir` since the copy was made. That is stored first.
        """
        ignored, force = arguments.to_flag(ignored, "ignored"), arguments.to_flag(force, "force")
        return await self._backend.apply(ignored=ignored, force=force)

    def _with_started(self, backend: Backend) -> Self:
        """Another object like this one, for a fork or a pool's sandbox."""
        other = shallow_copy(self)
        other._backend, other._came_started = backend, True
        return other
