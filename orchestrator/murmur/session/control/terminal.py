"""A second terminal: a program that the user starts in a running session, with its streams on the control socket.

The client sends `input`, `end_of_input`, `size` and `signal`. It gets `started`, then `output` with its `fd`, and
`taken` for each `input`. It sends no more input until then, so a program that reads nothing holds up no signal.
"""

import asyncio
import shlex
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from murmur.engines.command import Command, OutputBuffer
from murmur.errors import MurError
from murmur.sandbox.credentials import likely_credentials
from murmur.sandbox.environment import with_variables
from murmur.session.control.messages import Connection, Message, Request
from murmur.session.program import MAX_STORED_BYTES
from murmur.session.stdio import STDERR, STDOUT
from murmur.trace.events import Terminal
from murmur_sandbox.protocol import Run

HANG_UP_SECONDS = 2  # between HUP and KILL, for a program whose terminal has gone


async def run_terminal(request: Request) -> Message:
    """Runs `argv` with `variables`, on a terminal if there is a `size`, and returns its `exit_code`."""
    sandbox, asked = request.sandbox, request.arguments
    if not sandbox.is_ready.is_set():
        request.client.post(waiting=True)
        await sandbox.is_ready.wait()
    await request.client.send(started=True)  # which fails if the client has left meanwhile
    size, recorder = asked["size"] and tuple(asked["size"]), sandbox.recorder
    variables = with_variables(sandbox.environment, asked["variables"])
    run = Run(asked["argv"], variables, terminal=size, merged=asked["merged"], has_input=True)
    mask = partial(sandbox.secrets.mask_command, also=[*likely_credentials(run.env)])
    opened = Terminal(state="opened", command=mask(shlex.join(run.argv)))
    recorder.session.record(opened)  # first, so that nothing runs unrecorded
    try:
        command = sandbox.runtime.run(run)
    except ValueError as error:
        recorder.session.record(replace(opened, state="closed"))
        raise MurError("E-RUN-011", f"the command line is too long: {error}") from None
    joined = _Joined(command, request.client)
    try:
        with closing(command):
            await joined.run()
    finally:
        output = mask(joined.output.text(sandbox.secrets)).encode() if recorder.capture == "content" else None
        closed = replace(
            opened,
            state="closed",
            exit_code=command.exited.code if command.exited else None,
            duration_ms=command.event("").duration_ms,
            output_sha=None if output is None else recorder.store(output),
        )
        recorder.session.record(closed)
    return {"exit_code": command.exit_code}


class _Joined:
    """A command that is joined to a client. If the client goes, the command is hung up on."""

    def __init__(self, command: Command, client: Connection) -> None:
        self.output = OutputBuffer.of_both_ends(MAX_STORED_BYTES)
        self._command = command
        self._client = client
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def run(self) -> None:
        writers = (partial(self._write, STDOUT), partial(self._write, STDERR))
        running = asyncio.create_task(self._command.communicate(*writers, self._read()))
        listening = asyncio.create_task(self._listen())
        try:
            done, _ = await asyncio.wait([running, listening], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            running.cancel()
            listening.cancel()

    async def _listen(self) -> None:
        """Passes on what the client sends. Returns once that has gone, and the command has had time to end."""
        with suppress(ConnectionError):
            while True:
                match await self._client.receive():
                    case {"input": str(data)}:
                        self._input.put_nowait(b64decode(data))
                    case {"end_of_input": True}:
                        self._input.put_nowait(None)
                    case {"size": [int(rows), int(columns)]}:
                        self._command.resize(rows, columns)
                    case {"signal": str(name)}:
                        self._command.signal(name)
        self._command.signal("SIGHUP")
        await asyncio.sleep(HANG_UP_SECONDS)

    async def _read(self) -> AsyncIterator[bytes]:
        while (data := await self._input.get()) is not None:
            yield data
            self._client.post(taken=True)

    async def _write(self, fd: int, data: bytes) -> None:
        await self.output.write(data)
        with suppress(ConnectionError):
            await self._client.send(fd=fd, output=b64encode(data).decode())
