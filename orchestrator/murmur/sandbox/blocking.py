"""`murmur.Sandbox`: `AsyncSandbox` for code that does not await. A sandbox and its forks share one thread and loop."""

import atexit
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from copy import copy as shallow_copy
from pathlib import Path
from typing import Any, Self

from murmur.engines.contract import ImageInfo
from murmur.sandbox.api import MAX_OUTPUT, MAX_READ, AsyncSandbox
from murmur.sandbox.arguments import NOT_GIVEN, Content, StrPath
from murmur.sandbox.process import AsyncProcess, AsyncReader, AsyncWriter, ExecResult
from murmur.threads import LoopThread


class Sandbox:
    """An isolated place to run commands, with a trace of all that happens in it. Use it in a `with` block.

    With no arguments it has the default image, an empty working folder, and no network. It works from any thread, and
    inside a running event loop. `AsyncSandbox` describes each argument.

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
        self._inner = AsyncSandbox(
            image=image,
            allow=allow,
            workdir=workdir,
            env=env,
            engine=engine,
            manifest=manifest,
            sessions=sessions,
            user=user,
            copy=copy,
            dockerfile=dockerfile,
            resources=resources,
            in_image=in_image,
            url=url,
            token=token,
            template=template,
            lifetime=lifetime,
            attach=attach,
        )
        self._thread = LoopThread()
        self._is_new = True
        self._came_started = False

    @property
    def session_id(self) -> str:
        """The id by which `mur trace` knows this sandbox."""
        return self._inner.session_id

    @property
    def trace(self) -> Path:
        """The path of its `trace.jsonl`, which stays when the sandbox has gone."""
        return self._inner.trace

    @property
    def allow(self) -> list[str]:
        """The entries of its network policy as they stand, with the manifest's."""
        return self._inner.allow

    def __enter__(self) -> Self:
        if not self._came_started:
            return self.start()
        self._thread.run(self._inner.__aenter__())
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if self._thread.is_forked:
            return
        try:
            self._thread.run(self._inner.__aexit__(kind, error, traceback), must_finish=True)
        finally:
            self._thread.release(self)
            atexit.unregister(self.close)

    def start(self) -> Self:
        """Starts the sandbox, and returns it when commands can run. `with` does this."""
        is_first, self._is_new = self._is_new, False
        if is_first:
            self._thread.hold(self)
        try:
            self._thread.run(self._inner.start())
        except BaseException as error:
            if is_first:
                self.__exit__(type(error), error, None)
            raise
        atexit.register(self.close)
        return self

    def close(self) -> None:
        """Kills all that still runs, and returns when the sandbox is gone and its trace is complete."""
        self.__exit__(None, None, None)

    def detach(self) -> None:
        """Leaves a server's sandbox running, for `attach` to take up before its `lifetime` has passed."""
        self._thread.run(self._inner.detach(), must_finish=True)
        self.close()

    def exec(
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
        """Runs a command to its end: a program and its arguments, or a str for `sh -c`. Ctrl-C kills it."""
        return self._thread.run(
            self._inner.exec(command, cwd=cwd, env=env, input=input, timeout=timeout, max_output=max_output, user=user)
        )

    def spawn(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        max_output: int = MAX_OUTPUT,
        user: str | None = None,
    ) -> "Process":
        """Starts a command in the background."""
        starting = self._inner.spawn(command, cwd=cwd, env=env, timeout=timeout, max_output=max_output, user=user)
        return Process(self._thread.run(starting), self._thread)

    def read_file(self, path: StrPath, *, max_bytes: int = MAX_READ, user: str | None = None) -> bytes:
        """Returns a file's bytes. One that is over `max_bytes` raises OSError with EFBIG: `download` it instead."""
        return self._thread.run(self._inner.read_file(path, max_bytes=max_bytes, user=user))

    def write_file(self, path: StrPath, content: Content, *, user: str | None = None) -> None:
        """Writes text, bytes or an open file's content to a file, and makes the folders above it."""
        self._thread.run(self._inner.write_file(path, content, user=user))

    def upload(self, source: StrPath, target: StrPath, *, user: str | None = None) -> None:
        """Copies a file or a whole folder of this machine to the path `target` in the sandbox."""
        self._thread.run(self._inner.upload(source, target, user=user))

    def download(self, source: StrPath, target: StrPath, *, user: str | None = None) -> None:
        """Copies a file or a whole folder of the sandbox to the path `target` on this machine."""
        self._thread.run(self._inner.download(source, target, user=user))

    def expose(self, port: int) -> str:
        """Publishes a port of the sandbox on this machine's loopback, and returns `http://127.0.0.1:PORT`."""
        return self._thread.run(self._inner.expose(port))

    def set_allow(self, allow: Sequence[str]) -> None:
        """Replaces the entries of the network policy, and cuts the connections that a removed one allowed."""
        self._thread.run(self._inner.set_allow(allow))

    def image_info(self) -> ImageInfo:
        """Returns the image's name and, on Docker, its user, working folder and entry point, which we never apply."""
        return self._thread.run(self._inner.image_info())

    def fork(self) -> Self:
        """Starts another sandbox like this one, on a private copy of the working folder as it is now."""
        return shallow_copy(self)._adopt(self._inner.fork(), self._thread)

    def apply(self, *, ignored: bool = False, force: bool = False) -> list[str]:
        """Brings the changes in the copy into `workdir`, as `mur apply` does, and returns the paths that it changed."""
        return self._thread.run(self._inner.apply(ignored=ignored, force=force), must_finish=True)

    def _adopt(self, starting: Coroutine[Any, Any, AsyncSandbox], thread: LoopThread) -> Self:
        """Makes this object stand for a fork or a pool's sandbox. The thread lives until its last sandbox is closed."""
        self._thread, self._is_new, self._came_started = thread, False, True
        thread.hold(self)
        try:
            self._inner = thread.run(starting)
        except BaseException:
            thread.release(self)
            raise
        atexit.register(self.close)
        return self


class Process:
    """A command that runs in the background, as `Sandbox.spawn` gives it. It is killed when the sandbox closes."""

    def __init__(self, inner: AsyncProcess, thread: LoopThread) -> None:
        self.stdin = Writer(inner.stdin, thread)
        self.stdout = Reader(inner.stdout, thread)
        self.stderr = Reader(inner.stderr, thread)
        self._inner = inner
        self._thread = thread

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._inner.exit_code

    @property
    def timed_out(self) -> bool:
        return self._inner.timed_out

    def wait(self, timeout: float | None = None) -> int:
        """Returns the exit code. After `timeout` seconds it raises TimeoutError, and the command runs on."""
        return self._thread.run(self._inner.wait(timeout))

    def signal(self, sig: int | str = "SIGTERM") -> None:
        """Signals the command's process group. Nothing happens if it has ended."""
        self._thread.run(self._inner.signal(sig))

    def kill(self) -> None:
        """Kills the command, and all that it has started."""
        self._thread.run(self._inner.kill())


class Reader:
    """One output of a running command. Iterate over it for lines. `AsyncReader` says how much it holds."""

    def __init__(self, inner: AsyncReader, thread: LoopThread) -> None:
        self._inner = inner
        self._thread = thread

    @property
    def truncated(self) -> bool:
        return self._inner.truncated

    def read(self, size: int = -1) -> bytes:
        """Up to `size` bytes as soon as there are some, or by default all until the end. At the end it is empty."""
        return self._thread.run(self._inner.read(size))

    def readline(self) -> bytes:
        """The next line, with its newline."""
        return self._thread.run(self._inner.readline())

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")


class Writer:
    """The stdin of a running command."""

    def __init__(self, inner: AsyncWriter, thread: LoopThread) -> None:
        self._inner = inner
        self._thread = thread

    def write(self, data: str | bytes) -> None:
        """Waits while the command is behind. Raises BrokenPipeError once it takes no more."""
        self._thread.run(self._inner.write(data))

    def flush(self) -> None:
        """Does nothing, since no write is buffered. It is here for code that was written for a file."""

    def close(self) -> None:
        """Tells the command that its input has ended."""
        self._thread.run(self._inner.close())
