"""A `command` member: the user's own program, on the host and unconfined."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from murmur.a2a.peers import Peer, full_url
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.rig.endpoints import LOOPBACK, new_token

START_SECONDS = 60
GRACE_SECONDS = 3
POLL_SECONDS = 0.02  # while it starts or ends
WATCH_SECONDS = 0.5

# A watcher holds our pipe, and kills the whole group when it closes. So the program ends even if we are killed.
_KILL_WITH_PARENT = """exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -KILL 0) &
exec /bin/sh -c "$1" 3<&-"""


class HostProgram:
    """Runs a `command` member's program, and gives it a port, a token and its peers in environment variables."""

    def __init__(self, command: str, folder: Path, variables: Mapping[str, str], peers: Mapping[str, Peer]) -> None:
        with socket.create_server((LOOPBACK, 0)) as probe:
            self._port = probe.getsockname()[1]
        self.peer = Peer(f"{LOOPBACK}:{self._port}", new_token())
        self._command = command
        self._folder = folder
        callees = {name: {"url": full_url(peer.url), "token": peer.token} for name, peer in peers.items()}
        ours = {"PORT": str(self._port), TOKEN_VARIABLE: self.peer.token or "", "MURMUR_PEERS": json.dumps(callees)}
        self._environment = {**variables, **ours}

    @asynccontextmanager
    async def running(self, log: Path, notify: Notify) -> AsyncIterator[None]:
        """Starts the program, and waits until it listens. On exit, it ends the program's whole process group."""
        try:
            with log.open("wb") as output:
                process = subprocess.Popen(
                    ["/bin/sh", "-c", _KILL_WITH_PARENT, "sh", self._command],
                    cwd=self._folder,
                    env=self._environment,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            raise io_error(error, f"run `{self._command}`") from None
        with process:
            try:
                await self._until_listening(process, log)
                watching = asyncio.create_task(self._report_exit(process, log, notify))
                try:
                    yield
                finally:
                    watching.cancel()
            finally:
                await _end(process)

    async def _until_listening(self, process: subprocess.Popen[bytes], log: Path) -> None:
        problem = f"did not listen on $PORT within {START_SECONDS} s"
        with suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                while process.poll() is None:
                    with suppress(OSError), socket.create_connection((LOOPBACK, self._port), timeout=1):
                        return
                    await asyncio.sleep(POLL_SECONDS)
                problem = f"exited with {process.returncode} before it listened on $PORT"
        raise MurError("E-RIG-001", f"`{self._command}` {problem}", f"its output is in {log}")

    async def _report_exit(self, process: subprocess.Popen[bytes], log: Path, notify: Notify) -> None:
        while process.poll() is None:
            await asyncio.sleep(WATCH_SECONDS)
        notify(Notice("warning", f"`{self._command}` exited with {process.returncode}", f"its output is in {log}"))


async def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(ProcessLookupError, PermissionError, TimeoutError):
            os.killpg(process.pid, signal.SIGTERM)
            async with asyncio.timeout(GRACE_SECONDS):
                while process.poll() is None:
                    await asyncio.sleep(POLL_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
