"""A running `bwrap`, whose stdin and stdout are the channel."""

import asyncio
import re
import socket
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from murmur.engines.contract import MAX_DIAGNOSTIC_BYTES, ExitInfo
from murmur.engines.host_image import PATH
from murmur.engines.socket_attachment import SocketAttachment
from murmur.errors import MurError
from murmur.threads import in_thread
from murmur_sandbox.protocol import CANNOT_DROP, WINDOW

EXIT_SECONDS = 1

_ALLOW_NAMESPACES = (
    "allow user namespaces: on Ubuntu 24.04, load AppArmor's profile bwrap-userns-restrict from the package "
    "apparmor-profiles, or `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; "
    "elsewhere, `sudo sysctl kernel.unprivileged_userns_clone=1 user.max_user_namespaces=15000`; in a container, "
    "run it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`"
)
_DENIED_TO_ROOT = (
    "run mur as an ordinary user, or use the docker engine: root's sandbox needs two capabilities to start, "
    "which AppArmor's profile unpriv_bwrap denies on Ubuntu"
)


class BwrapProcess(SocketAttachment):
    """The `Attachment` of the bubblewrap engine: one `bwrap` process."""

    _reaping: "asyncio.Task[tuple[bytes, bytes]] | None" = None

    async def start(self, prepare: Callable[[], AbstractContextManager[tuple[list[str], list[int]]]]) -> None:
        """`prepare` gives the command line, and the descriptors that it inherits.

        Nothing is awaited while those are open, or sandboxes that start at once would use up the process's limit.
        """
        ours, theirs = socket.socketpair()
        with theirs:
            self.reader, self.writer = await asyncio.open_unix_connection(sock=ours, limit=WINDOW)
            try:
                with prepare() as (command, inherited):
                    # On the event loop's own thread, since --die-with-parent fires when the starting thread ends.
                    self._process = subprocess.Popen(
                        command,
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        stderr=subprocess.PIPE,
                        pass_fds=inherited,
                        env={"PATH": PATH},
                        start_new_session=True,  # only `mur` gets Ctrl-C, and then stops the sandbox cleanly
                    )
            except OSError:
                self.disconnect()
                raise

    async def read(self) -> bytes:
        with suppress(OSError):
            return await self.reader.read(WINDOW)
        return b""

    async def exit_info(self) -> ExitInfo:
        await self.stop()
        stderr = self._stderr_tail.decode(errors="replace").strip()
        if stderr.startswith("bwrap:"):
            forbidden = re.search("namespace|uid map|RTM_NEW|mount proc", stderr)
            raise MurError("E-ENG-003", f"cannot start the sandbox: {stderr}", _ALLOW_NAMESPACES if forbidden else None)
        if stderr.startswith(CANNOT_DROP):
            raise MurError("E-ENG-003", f"cannot start the sandbox: {stderr}", _DENIED_TO_ROOT)
        code = self._process.returncode or 0
        return ExitInfo(code if code >= 0 else 128 - code, diagnostics=stderr)

    async def stop(self) -> None:
        """Ends the sandbox. `bwrap` exits after the runtime, and by then the kernel has killed all else inside."""
        self.disconnect()
        self._reaping = self._reaping or asyncio.create_task(in_thread(self._process.communicate))
        if not (await asyncio.wait([self._reaping], timeout=EXIT_SECONDS))[0]:
            self._process.kill()
        self._stderr_tail = (await asyncio.shield(self._reaping))[1][-MAX_DIAGNOSTIC_BYTES:]
