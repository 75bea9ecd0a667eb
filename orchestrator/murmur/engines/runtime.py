"""The host's client of the runtime, which is PID 1 of every sandbox."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn, Protocol

from murmur.engines.bootstrap import program_command, runtime_bundle
from murmur.engines.channel import Channel, Stream
from murmur.engines.command import Command
from murmur.engines.contract import HOST_IMAGE, Engine, NoPythonError, SeesMemoryKills, Spec
from murmur.errors import MurError, Notice
from murmur.text import stderr_tail
from murmur_sandbox import protocol
from murmur_sandbox.protocol import Configure, ProtocolError, Report, Run

READY_SECONDS = 60
DIAL_SECONDS = 10
IDLE_SECONDS = 60
_SIGNALLED = 128  # exit codes from here on are those of a process that was killed


class EgressHandler(Protocol):
    """Takes the connections and the DNS lookups that a sandbox's programs attempt. The gate is one."""

    @property
    def listeners(self) -> list[tuple[str, int]]:
        """Where the runtime is to listen. The list only grows."""

    def accept(self, client: Stream, listener: int) -> None: ...

    def resolve(self, name: str, *, is_repeat: bool) -> str | None: ...


class RuntimeClient:
    """Starts a sandbox on an engine, and then asks its runtime for commands and connections."""

    def __init__(self, engine: Engine) -> None:
        self.environment: dict[str, str] = {}  # the image's own
        self.user = engine.user  # the uid and gid of its commands, unless they name others
        self.can_write = self.is_gvisor = self._is_guarded = False
        self.while_booting: Callable[[], object] = lambda: None  # work for the host, which would only wait then
        self._engine = engine
        self._channel: Channel | None = None
        self._ready = asyncio.Event()
        self._busy = asyncio.Event()
        self._newest = self._unmounted = 0
        self._loss: asyncio.Task[MurError] | None = None

    @property
    def channel(self) -> Channel:
        assert self._channel, "not started"
        return self._channel

    @property
    def is_lost(self) -> bool:
        return self._channel is not None and not self._channel.is_open

    @property
    def _memory_observer(self) -> SeesMemoryKills | None:
        attachment = self.channel.attachment
        return attachment if self.is_gvisor and isinstance(attachment, SeesMemoryKills) else None

    async def start(self, spec: Spec, settings: Configure, egress: EgressHandler) -> None:
        """Returns when the runtime is ready. Call `stop` whether or not this succeeds.

        An image is taken to have a Python until a start shows otherwise, so that those which do pay for no probe.
        """
        self._settings, self._egress = settings, egress
        try:
            await self._start(spec)
        except NoPythonError:
            if spec.image == HOST_IMAGE:
                raise
            await self.stop()
            self._channel = None
            await self._start(replace(spec, lacks_python=True))

    async def _start(self, spec: Spec) -> None:
        self._spec, settings = spec, self._settings
        self._listening = len(settings.listeners)
        attachment = await self._engine.start(spec, self.program_command("boot"))
        attachment.write(runtime_bundle())
        self._channel = Channel(attachment, self._on_message)
        self._channel.send(protocol.request_frame(0, settings))
        self.update_listeners()
        self._loss = asyncio.create_task(self._explain_loss())
        self.while_booting()
        ready = asyncio.create_task(self._ready.wait())
        try:
            await asyncio.wait([ready, self._loss], timeout=READY_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            ready.cancel()
        if self._loss.done():
            raise self._loss.result()
        if not self._ready.is_set():
            raise MurError("E-ENG-003", f"the sandbox did not start within {READY_SECONDS} s")
        if self._unmounted:  # as some versions of Docker Desktop do, with a mount that lies inside another
            message = f"the engine left out {self._unmounted} of the mounts that protect the workdir"
            raise MurError("E-ENG-003", message, "update the engine")
        await self._engine.verify(self.dial)

    def warnings(self) -> Iterator[Notice]:
        """The promises that this sandbox's kernel turns out not to keep."""
        if not self._is_guarded:
            reach = "write to the runtime's channel" if self.is_gvisor else "make user namespaces and use keyrings"
            yield Notice(
                "warning", f"this engine lets commands {reach}", 'see "Other runtimes" in docs/internals/security.md'
            )
        if self.is_gvisor and not self._memory_observer:
            yield Notice("warning", f"under gVisor, {self._engine.name} cannot tell that a command ran out of memory")
        if self.is_gvisor and "RLIMIT_DATA" in self._settings.rlimits:
            hint = "cgroup_memory_bytes, the limit on the whole sandbox, still applies"
            yield Notice("warning", "gVisor cannot apply memory_bytes of capabilities.resources", hint)
        if self.is_gvisor and "RLIMIT_CPU" in self._settings.rlimits:
            hint = "it binds a command's first process, but not those that this starts; the deadline binds them all"
            yield Notice("warning", "gVisor cannot apply cpu_seconds of capabilities.resources in full", hint)

    def program_command(self, module: str) -> list[str]:
        """The command line that runs a module of `murmur_sandbox` in this sandbox."""
        return program_command(module, self._spec)

    def run(self, run: Run) -> Command:
        """Starts a command, and records nothing. Raises ValueError for a command line too long to send."""
        run = run._replace(user=run.user or self._spec.user)
        command = Command(self.channel, run, self.until_lost, self._memory_observer)
        self._newest = command.stdin.number
        self._busy.set()
        return command

    async def until_busy(self) -> None:
        """Waits while the runtime is alone in the sandbox. That is only its own word, so the wait is bounded."""
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS):
                await self._busy.wait()

    def purge(self) -> None:
        """Kills every process but the runtime. They are gone before the next command starts."""
        self.channel.send(protocol.request_frame(0, protocol.Purge()))

    def update_listeners(self) -> None:
        """Has the runtime listen wherever it does not yet."""
        for address, port in self._egress.listeners[self._listening :] if self._channel else ():
            self.channel.send(protocol.request_frame(0, protocol.Listen(address, port)))
            self._listening += 1

    async def dial(self, address: str, port: int) -> Stream:
        """Connects to a server inside. Raises OSError."""
        stream = self.channel.open()
        stream.tell(protocol.Dial(address, port))
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                await stream.expect(protocol.Dialed)
        except BaseException:
            stream.close()
            raise
        return stream

    async def until_lost(self) -> NoReturn:
        """Raises when the sandbox is lost, with the reason."""
        assert self._loss
        raise await asyncio.shield(self._loss)

    def disconnect(self) -> None:
        """Closes the channel, so that nothing more is heard from the sandbox."""
        if self._channel and self._loss:
            self._loss.cancel()
            self._channel.close()

    async def stop(self) -> None:
        """Returns when the sandbox is gone."""
        self.disconnect()
        if self._channel:
            await self._channel.attachment.stop()

    def _on_message(self, message: Report, stream: Stream | None) -> None:
        match message:
            case protocol.Ready(writable, unmounted, is_gvisor, is_guarded, uid, gid, environment):
                if self._ready.is_set():
                    raise ProtocolError("an unexpected Ready")
                self.user = uid, gid
                pairs = (entry.partition("=") for entry in environment.split("\0"))
                self.environment = {name: value for name, _, value in pairs if name}
                self.can_write, self._unmounted = writable, unmounted
                self.is_gvisor, self._is_guarded = is_gvisor, is_guarded
                self._ready.set()
            case protocol.Accepted(listener) if stream and listener < self._listening:
                self._egress.accept(stream, listener)
            case protocol.Idle(newest):
                if newest == self._newest:
                    self._busy.clear()
            case protocol.Lookup(is_repeat, name):
                address = self._egress.resolve(name, is_repeat=is_repeat)
                self.update_listeners()
                self.channel.send(protocol.request_frame(0, protocol.Resolved(address)))
            case _:
                raise ProtocolError(f"an unexpected {type(message).__name__}")

    async def _explain_loss(self) -> MurError:
        await self.channel.wait_closed()
        if violation := self.channel.violation:
            hint = None if self._ready.is_set() else f"check that python3 in {self._spec.image} prints nothing at start"
            return MurError("E-RUN-001", f"the sandbox broke the protocol: it sent {violation}", hint)
        try:
            exit_info = await self.channel.attachment.exit_info()
        except MurError as error:
            return error
        if exit_info.oom_killed:
            hint = "raise capabilities.resources.cgroup_memory_bytes; files in /tmp count towards it"
            return MurError("E-RUN-011", "the sandbox ran out of memory", hint)
        status = "" if exit_info.exit_code is None else f" with status {exit_info.exit_code}"
        last_line = stderr_tail(exit_info.diagnostics)
        if self._ready.is_set():
            return MurError("E-RUN-001", f"the sandbox ended{status}{last_line}")
        image = self._spec.image
        if protocol.UNKNOWN_USER in exit_info.diagnostics:
            reason = stderr_tail(exit_info.diagnostics.rpartition(protocol.UNKNOWN_USER)[2])
            hint = "name a user that the image has, add this one to the image, or give a uid"
            return MurError("E-ENG-003", f"sandbox.user is {self._spec.user}, which {image} lacks{reason}", hint)
        message = f"the runtime did not start in {image}{last_line or status}"
        if "exec format error" in last_line.lower():  # no command would start either
            return MurError("E-ENG-002", message, "use an image for the engine's architecture, or install an emulator")
        if self._spec.mounts_python or not 0 < (exit_info.exit_code or 0) < _SIGNALLED:
            return MurError("E-ENG-002", message)
        return NoPythonError(message, "the runtime needs Python 3.9 or later, with its whole standard library")
